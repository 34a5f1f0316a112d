"""Models for register allocation, sampling models, and ml-compiler-opt's traces."""

import json

import numpy as np
import pytest

from es.errors import InputError
from es.policy import allocation
from es.policy.allocation import EVICTS_NOTHING, MASK, REAL_FEATURES, SLOTS, in_steps
from es.policy.arithmetic import BoundNetwork
from es.policy.policy import EVICTION, PRIORITY
from es.ship.mlgo.export import export_mlgo
from es.ship.policies import load_policy
from tests.allocation_support import allocating, noisy_network
from tests.support import OZ_RULE, run


def runtimes(directory, output):
    """The SavedModel and the TFLite model, each as a function of a question's features."""
    import tensorflow as tf

    action = tf.saved_model.load(str(directory)).signatures["action"]
    lite = tf.lite.Interpreter(str(directory / "model.tflite"))
    assert not any(op["op_name"].startswith("Flex") for op in lite._get_ops_details())
    (spec,) = json.loads((directory / "output_spec.json").read_text())
    (result,) = lite.get_output_details()
    assert (spec["logging_name"], spec["tensor_spec"]["shape"]) == (output, [1])
    assert result["name"] == "{name}:{port}".format(**spec["tensor_spec"])
    declared = action.structured_input_signature[1]
    assert {each["name"] for each in lite.get_input_details()} == {
        f"action_{n}:0" for n in declared
    }

    def runtime(call):
        return lambda question: np.asarray(
            call(**{n: question[n] for n in declared})[output]
        ).item()

    return runtime(action), runtime(lite.get_signature_runner())


def eviction_question(rng):
    """With the types and shapes that LLVM gives, and with ties and NaN."""
    whole = ("is_free", "is_hint", "is_local", "max_stage", "min_stage")
    question = {name: rng.integers(0, 2, (1, SLOTS)) for name in whole}
    values = np.array([0, 0.25, 1, 1e-7, np.nan], np.float32)
    question |= {name: rng.choice(values, (1, SLOTS)) for name in REAL_FEATURES if name != "weight"}
    question = {name: table[:, rng.integers(0, 6, SLOTS)] for name, table in question.items()}
    question[MASK] = np.eye(SLOTS, dtype=np.int64)[rng.integers(0, SLOTS, 5)].max(0)[None]
    return question | {"progress": rng.random(1, np.float32)}


def scores(network, question):
    columns = {**question, EVICTS_NOTHING: np.eye(SLOTS, dtype=np.int64)[-1]}
    whole = {n: in_steps(v) if v.dtype.kind == "f" else v for n, v in columns.items()}
    size = SLOTS if MASK in question else 1
    rows = np.column_stack([np.resize(whole[name], size) for name in network.feature_names])
    found = BoundNetwork(network, network.feature_names).scores(rows)
    return np.where(question[MASK][0] > 0, found, -np.inf) if MASK in question else found


@pytest.mark.slow
def test_an_eviction_export_answers_as_the_policy_does(extra, tmp_path):
    policy = allocating(EVICTION, choices={"a.c": {"f": noisy_network(EVICTION, 1).weights}})
    (warning,) = export_mlgo(policy, tmp_path)
    assert "holds the main network alone" in warning
    assert load_policy(tmp_path) == allocating(EVICTION)
    rng, network = np.random.default_rng(0), policy.allocators[EVICTION].network
    questions = [eviction_question(rng) for _ in range(300)]
    expected = [scores(network, question).argmax() for question in questions]
    for runtime in runtimes(tmp_path, "index_to_evict"):
        assert list(map(runtime, questions)) == expected


@pytest.mark.slow
def test_a_priority_export_answers_as_the_policy_does(extra, tmp_path):
    assert not export_mlgo(allocating(PRIORITY), tmp_path)
    rng, network = np.random.default_rng(0), noisy_network(PRIORITY)
    questions = [
        {
            "li_size": rng.integers(1, 2 ** rng.integers(2, 24), 1),
            "stage": rng.integers(0, 7, 1),
            "weight": np.array([rng.choice([0, np.inf, rng.random() ** 4])], np.float32),
        }
        for _ in range(300)
    ]
    expected = [allocation.priority_of(scores(network, each)).item() for each in questions]
    for runtime in runtimes(tmp_path, "priority"):
        assert list(map(runtime, questions)) == expected

    from es.ship.mlgo.writer import write_model

    write_model(allocating(PRIORITY), tmp_path / "sampling", sampling=True)
    for runtime in runtimes(tmp_path / "sampling", "priority"):
        drawn = np.array([runtime(questions[0]) for _ in range(300)])
        noise = (drawn - expected[0]) / allocation.PRIORITY_STRETCH
        assert (noise.mean(), noise.std()) == pytest.approx(
            (0, allocation.PRIORITY_SPREAD), abs=0.15
        )


@pytest.mark.slow
def test_ppo_saves_a_greedy_and_a_sampling_model(extra, c_corpus, toolchain, tmp_path):
    places = [f"--train_corpora={c_corpus.path}", f"--output_path={tmp_path}"]
    flags = ["--gin_files=ppo", "--problem=eviction", f"--clang_path={toolchain.clang}"]
    run("es_trainer", *places, *flags, "--gin_bindings=train_eval.num_policy_iterations = 1")
    network = load_policy(tmp_path / "saved_policy").allocators[EVICTION].network
    question = eviction_question(np.random.default_rng(3))
    logits = scores(network, question)
    chances = np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
    assert chances.max() < 0.8
    for runtime in runtimes(tmp_path / "saved_policy", "index_to_evict"):
        assert runtime(question) == logits.argmax()
    for runtime in runtimes(tmp_path / "saved_collect_policy", "index_to_evict"):
        shares = np.bincount([runtime(question) for _ in range(1500)], minlength=SLOTS) / 1500
        assert not shares[chances == 0].any()
        assert shares == pytest.approx(chances, abs=0.08)


@pytest.mark.slow
def test_a_sampling_inliner_follows_the_logistic_of_its_score(extra, tmp_path):
    export_mlgo(OZ_RULE, tmp_path, sampling=True)
    for runtime in runtimes(tmp_path, "inlining_decision"):
        answers = [runtime({"cost_estimate": np.array([0])}) for _ in range(1500)]
        assert np.mean(answers) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.08)


def test_an_export_needs_the_problems_network(tmp_path):
    for policy, problem in [(OZ_RULE, EVICTION), (allocating(EVICTION), "inlining")]:
        with pytest.raises(InputError, match=f"no network for {problem}"):
            export_mlgo(policy, tmp_path, problem)


def write_traces(path, episodes):
    """As ml-compiler-opt's log reader does: a list for each tensor, with an entry for each step."""
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for steps in episodes:
            example = tf.train.SequenceExample()
            for step in steps:
                for name, values in {**step, "reward": np.zeros(1, np.float32)}.items():
                    entry = example.feature_lists.feature_list[name].feature.add()
                    held = entry.float_list if values.dtype.kind == "f" else entry.int64_list
                    held.value.extend(values.ravel().tolist())
            writer.write(example.SerializeToString())
        writer.write(b"")


def cloned(tmp_path, steps):
    write_traces(tmp_path / "default_trace", [steps[:100], steps[100:]])
    flags = [f"--traces={tmp_path}/default_trace", f"--output_path={tmp_path}/out", "--json"]
    result = json.loads(run("es_clone", *flags).stdout)
    assert result["decisions"] == len(steps)
    assert result["rule_agreement"] < 0.8 < 0.9 < result["agreement"]
    return load_policy(tmp_path / "out")


@pytest.mark.slow
def test_inlining_traces_are_cloned_without_the_compilers_answer(extra, tmp_path):
    steps = []
    for cost, users in np.random.default_rng(0).integers((-20, 1), (90, 4), (400, 2)):
        answer = int(users == 1 or cost < 5)
        names = ("cost_estimate", "callee_users", "inlining_default", "inlining_decision")
        steps.append(dict(zip(names, np.array([[cost], [users], [answer], [answer]]), strict=True)))
    assert sorted(cloned(tmp_path, steps).network.feature_names) == [
        "callee_users",
        "cost_estimate",
    ]


@pytest.mark.slow
def test_eviction_traces_are_cloned(extra, tmp_path):
    rng, steps = np.random.default_rng(0), []
    for question in (eviction_question(rng) for _ in range(300)):
        question["liverange_size"] = rng.random((1, SLOTS), np.float32)
        longest = (question["liverange_size"] * question[MASK]).argmax(axis=1)
        steps.append(question | {"index_to_evict": longest})
    assert list(cloned(tmp_path, steps).allocators) == [EVICTION]


@pytest.mark.slow
def test_a_file_that_is_no_trace_gets_one_message(extra, tmp_path):
    (tmp_path / "notes.txt").write_text("These are not the traces.\n")
    flags = [f"--traces={tmp_path}/notes.txt", f"--output_path={tmp_path}/out"]
    assert "notes.txt is damaged, or is no TFRecord" in run("es_clone", *flags, expect=2).stderr
