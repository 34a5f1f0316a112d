"""es_trainer and es_eval respect the link as the tuner does."""

import pytest

from es.policy.file import read_policy, write_policy
from es.policy.names import Decisions, FunctionKey
from es.policy.policy import Policy
from tests.protection_support import SECTIONS, WRAPPED, hosted_link, output_of, project_of
from tests.support import run

pytestmark = pytest.mark.slow
C99_INLINE = """volatile unsigned v[8];
inline unsigned mix(unsigned a, unsigned b) { return (a * 31u) ^ (b >> 3) ^ (a << 7) ^ v[7]; }
unsigned f(unsigned x) { return mix(x, v[0]) + mix(v[1], x) + mix(v[2], v[3]); }"""


def trained(toolchain, folder, *flags):
    corpus, out = f"--train_corpora={folder / 'corpus'}", f"--output_path={folder / 'run'}"
    run("es_trainer", corpus, out, "--max_compiles=40", f"--clang_path={toolchain.clang}", *flags)
    return [read_policy(folder / "run" / name) for name in ("policy.json", "last_policy.json")]


def test_no_trained_policy_loses_a_function_that_nothing_emits(toolchain, pool, tmp_path):
    project = project_of(toolchain, pool, tmp_path, {"hash.c": C99_INLINE}, ["-Os"])
    for policy in trained(toolchain, tmp_path):
        assert "mix" not in project.build(policy).bindings.unresolved


def test_no_trained_policy_bypasses_a_wrapper_and_es_eval_refuses_one(toolchain, pool, tmp_path):
    link = hosted_link(toolchain, "lld", "-Wl,--wrap=put")
    project = project_of(toolchain, pool, tmp_path, WRAPPED, ["-Oz", "-DWRAP", *SECTIONS], link)
    best, last = trained(toolchain, tmp_path, f"--link_command={link}")
    assert last.decisions.callees[FunctionKey("put")] is False
    assert all("lock" in output_of(project, project.build(policy)) for policy in (best, last))

    write_policy(Policy(decisions=Decisions({FunctionKey("put"): True})), tmp_path / "bad.json")
    command = ["es_eval", f"--corpora={tmp_path / 'corpus'}", f"--policy={tmp_path / 'bad.json'}"]
    command += [f"--link_command={link}", f"--clang_path={toolchain.clang}", "--thresholds="]
    done = run(*command, "--min_gain=0", expect=1)
    assert "Do not ship it" in " ".join(done.stdout.split())
