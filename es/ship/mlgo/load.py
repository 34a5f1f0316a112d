"""The policy in a saved model's folder. A conversion is made once, and cached by content."""

import contextlib
import hashlib
import json
import os
import tempfile
from pathlib import Path

from es.errors import InputError
from es.files import cache_directory, locked
from es.policy.file import policy_from_json, read_policy
from es.policy.policy import Policy
from es.ship.mlgo import layout
from es.ship.mlgo.conversion import convert

# Where ml-compiler-opt's trainers and release archives put the policy, below the folder given.
_PLACES = (".", "saved_policy", "policy", "model")
_ITERATIONS = f"iteration*/{layout.GRAPH_FILE}"
_CONVERSIONS = "mlgo-1"  # Count up when the importer's output changes.


def load_saved_model(directory: Path) -> Policy:
    folder = _find(directory)
    graph_file = folder / layout.GRAPH_FILE
    graph = layout.read_part(graph_file)
    if text := layout.carried_policy(graph):
        try:
            return policy_from_json(json.loads(text), str(graph_file))
        except ValueError:
            raise InputError(f"{graph_file} is damaged. {layout.COPY_AGAIN}") from None

    digest = hashlib.sha256(graph)
    for part in sorted((folder / layout.VARIABLES_FOLDER).glob("variables.*")):
        digest.update(hashlib.sha256(layout.read_part(part)).digest())
    cached = cache_directory() / _CONVERSIONS / f"{digest.hexdigest()}.json"
    with contextlib.suppress(InputError):
        return read_policy(cached)
    # A parallel build starts many launchers at once. One converts while the rest wait.
    with contextlib.suppress(OSError), locked(cached.with_suffix(".lock")):
        with contextlib.suppress(InputError):
            return read_policy(cached)
        return _convert(folder, cached)
    with tempfile.TemporaryDirectory(prefix="es-import-") as scratch:  # The cache is not writable.
        return _convert(folder, Path(scratch) / "policy.json")


def _find(directory: Path) -> Path:
    for place in _PLACES:
        if os.path.exists(directory / place / layout.GRAPH_FILE):
            return directory / place
    if saved := [*directory.glob(_ITERATIONS), *directory.glob(f"saved_policies/{_ITERATIONS}")]:
        last = max(saved, key=lambda graph: (len(graph.parent.name), graph.parent.name)).parent
        raise InputError(
            f"{directory} holds a policy for each step of ml-compiler-opt's ES trainer. "
            f"Give one of them, such as the last, {last}."
        )
    if os.path.exists(directory / layout.TFLITE_FILE):
        raise InputError(
            f"{directory} holds {layout.TFLITE_FILE} but no {layout.GRAPH_FILE}. "
            "Give the SavedModel that it was converted from."
        )
    raise InputError(
        f"{directory} holds neither policy.json nor {layout.GRAPH_FILE}. Give a policy file, the "
        "output folder of es_trainer or es_tune, or a policy saved by ml-compiler-opt."
    )


def _convert(folder: Path, target: Path) -> Policy:
    convert(
        "graph.import_policy", folder.absolute(), target, f"Reading the saved model in {folder}"
    )
    return read_policy(target)
