"""The names in a saved model's folder, and the copy of the policy that an export carries."""

from pathlib import Path

from es.errors import InputError

GRAPH_FILE = "saved_model.pb"
VARIABLES_FOLDER = "variables"
TFLITE_FILE = "model.tflite"
OUTPUT_SPEC_FILE = "output_spec.json"

TAG = "serve"
SIGNATURE = "action"
DECISION = "inlining_decision"
OUTPUTS = {"inlining": DECISION, "eviction": "index_to_evict", "priority": "priority"}
STATE, NEXT_STATE, FIRST_STATE_SIGNATURE = "state", "next_state", "get_initial_state"
GREEDY, SAMPLING = KINDS = ("greedy", "sampling")

MAX_FILE_BYTES = 64 << 20
COPY_AGAIN = "Copy the whole folder again from where it was saved."

_START, _END = b"\0es-inliner policy\0", b"\0"


def read_part(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB. "
                "Give the folder of an inlining policy."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {COPY_AGAIN}") from None


def framed(policy_text: str) -> bytes:
    """A string constant for the graph. Held there, it cannot be lost or go stale."""
    return _START + policy_text.encode() + _END


def carried_policy(graph: bytes) -> bytes:
    """Empty for another tool's graph. Protocol buffers hold strings verbatim, so no parser."""
    return graph.partition(_START)[2].partition(_END)[0]
