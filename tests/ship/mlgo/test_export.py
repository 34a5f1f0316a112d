import json
import sys
from array import array
from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag

from es.errors import InputError
from es.policy.arithmetic import BoundNetwork, unflatten
from es.policy.file import write_policy
from es.policy.initial import initial_network
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import COMPILER, Feature, Network, Policy, Prior, TrainedOn
from es.ship.mlgo.export import export_mlgo
from es.ship.policies import load_policy
from tests.support import FIXTURES, INLINE_ALL, remembering, run

BY_NAME = Decisions({FunctionKey("f"): True})


def decisions_of(directory, names, rows):
    """From the SavedModel and from TFLite, each bound as LLVM binds it."""
    import tensorflow as tf

    (output,) = json.loads((directory / "output_spec.json").read_text())
    spec = output["tensor_spec"]
    assert output["logging_name"] == "inlining_decision"
    assert (spec["type"], spec["shape"]) == ("int64_t", [1])
    model = tf.saved_model.load(str(directory), ["serve"])
    action = model.signatures["action"]
    declared = action.structured_input_signature[1]

    lite = tf.lite.Interpreter(str(directory / "model.tflite"))
    lite.allocate_tensors()  # Fails on operators that are not built in.
    assert not any(op["op_name"].startswith("Flex") for op in lite._get_ops_details())
    slots = {each["name"]: each["index"] for each in lite.get_input_details()}
    assert slots.keys() <= {f"action_{name}:0" for name in names}
    (result,) = lite.get_output_details()
    assert result["name"] == f"{spec['name']}:{spec['port']}"

    from_saved, from_lite = [], []
    for row in np.array(rows, np.int64):
        fed = {name: row[i : i + 1] for i, name in enumerate(names) if name in declared}
        from_saved += action(**fed)["inlining_decision"].numpy().tolist()
        for name, value in fed.items():
            lite.set_tensor(slots[f"action_{name}:0"], value)
        lite.invoke()
        from_lite += lite.get_tensor(result["index"]).tolist()
    return from_saved, from_lite


def mirrored_network(rng):
    """Both logits are one sum taken in opposite orders, so only rounding decides."""
    boundaries = (-3, 0, 2, 2**24 + 1, 2**31 - 1)
    features = [
        Feature(name, boundaries, (tuple(rng.normal(size=6).astype(np.float32).tolist()),))
        for name in "abcde"
    ]
    features.append(Feature("f", (), (), (0.5, 2.0**-30)))
    first, bias, last = rng.normal(size=(6, 7)), rng.normal(size=7), rng.normal(size=(7, 1))
    parts = [block_diag(first, first[::-1, ::-1]), bias, bias[::-1], block_diag(last, last[::-1])]
    weights = array("f", np.concatenate([*map(np.ravel, parts), [0.3, 0.3]]))
    return Network((*features, *features[::-1]), (14, 2), weights, Prior("g", 5, 2.0**-23))


@pytest.mark.slow
def test_an_export_rounds_exactly_as_the_policy_does(extra, tmp_path):
    rng = np.random.default_rng(0)
    network, names = mirrored_network(rng), [*"gfedcba", "unread"]
    rows = rng.choice([-4, -3, 0, 1, 2, 5, 2**24, 2**24 + 1, 2**31 - 2, 2**31 - 1], (600, 8))
    bound = BoundNetwork(network, names)
    expected = (bound.scores(rows) > 0).tolist()
    (hidden, bias), (last, last_bias) = unflatten(network)
    logits = np.maximum(bound.inputs(rows) @ hidden + bias, 0) @ last + last_bias
    assert np.mean((logits[:, 1] - logits[:, 0] + bound.prior(rows) > 0) != expected) > 0.05

    source, output = tmp_path / "tuned.json", tmp_path / "new" / "mödel 1"
    trained_on = TrainedOn("22", "x86_64", "Oz", cxx_only=True)
    write_policy(Policy(network, BY_NAME, trained_on), source)
    done = run("es_export", "--policy", source, "--format", "mlgo", "--output_path", output)
    assert "loses the decisions by name (1)" in done.stderr
    assert "for C++ only" in done.stderr
    assert decisions_of(output, names, rows) == (expected, expected)
    assert load_policy(output) == Policy(network, trained_on=trained_on)


@pytest.mark.slow
def test_a_model_with_memory_returns_exactly_the_next_state(extra, tmp_path):
    import tensorflow as tf

    from es.ship.mlgo.graph import decision_node

    names, rows = (
        ("cost_estimate", "callee_users"),
        np.random.default_rng(0).integers(9, size=(300, 2)),
    )
    policy = remembering(initial_network(names, rows, (5, 4), seed=0), depth=1)
    bound = BoundNetwork(policy.network, names)
    states = bound.states(rows)
    middle = float(np.median(bound.scores(rows)))  # So that it gives both answers.
    weights = [*policy.network.weights[:-1], policy.network.weights[-1] - middle]
    policy = Policy(policy.network.with_weights(weights))
    expected = (BoundNetwork(policy.network, names).scores(rows) > 0).tolist()
    (warning,) = export_mlgo(policy, tmp_path)
    assert "LLVM cannot carry a state" in warning
    assert load_policy(tmp_path) == policy
    with pytest.raises(InputError, match="carries a state"):  # As another tool's model is read.
        decision_node(tmp_path)

    signatures = tf.saved_model.load(str(tmp_path)).signatures
    lite = tf.lite.Interpreter(str(tmp_path / "model.tflite")).get_signature_runner("action")
    for action in (signatures["action"], lite):
        state, decisions = np.array(signatures["get_initial_state"]()["state"]), []
        for row, known in zip(rows, states, strict=True):
            assert state[0].tolist() == known.tolist()
            outputs = action(state=state, **dict(zip(names, row[:, None], strict=True)))
            state = np.array(outputs["next_state"])
            decisions += np.array(outputs["inlining_decision"]).tolist()
        assert decisions == expected


@pytest.mark.slow
def test_another_tools_policy_goes_in_and_out(extra, own_cache, tmp_path):
    known = json.loads((FIXTURES / "mlgo/scores.json").read_text())
    names, rows = known["feature_names"], known["features"]
    expected = [score > 0 for score in known["scores"]]
    assert any(expected) != all(expected)
    policy = load_policy(FIXTURES / "mlgo")
    assert (BoundNetwork(policy.network, names).scores(np.array(rows)) > 0).tolist() == expected
    assert export_mlgo(policy, tmp_path) == []
    assert decisions_of(tmp_path, names, rows) == (expected, expected)


@pytest.mark.parametrize(
    ("policy", "message"),
    [(COMPILER, "no model to export"), (replace(COMPILER, decisions=BY_NAME), "only decisions by")],
)
def test_a_policy_without_a_network_is_refused(policy, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export_mlgo(policy, tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_another_tools_model_is_not_overwritten(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"weeks of training")
    with pytest.raises(InputError, match="did not write"):
        export_mlgo(INLINE_ALL, tmp_path)
    assert (tmp_path / "saved_model.pb").read_bytes() == b"weeks of training"


def test_without_the_extra_the_message_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(InputError, match=r"pip install 'es-inliner\[tensorflow\]'"):
        export_mlgo(INLINE_ALL, tmp_path)
