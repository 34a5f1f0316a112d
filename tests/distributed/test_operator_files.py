"""The examples in distributed/, which no test can run as an operator would."""

import re
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "distributed"


def test_the_pod_has_memory_for_all_its_compilers():
    text = (FOLDER / "kubernetes.yaml").read_text()
    slots, each = (
        int(re.search(rf"- --{flag}=(\d+)", text)[1]) for flag in ("slots", "max_memory_mb")
    )
    requested, limit = map(int, re.findall(r"memory: (\d+)Gi", text))
    assert slots * each < 1024 * requested <= 1024 * limit


def test_the_unit_may_load_the_plugin_from_its_cache():
    text = (FOLDER / "es-worker.service").read_text()
    assert re.search("ES_INLINER_CACHE=(.*)", text)[1] in re.findall("(?m)^ExecPaths=(.*)", text)
