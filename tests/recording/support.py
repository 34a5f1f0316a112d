"""A tiny C project, and ways to record, prove and relink it."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from es.project.link import LinkPlan
from es.project.linker import LinkRunner
from es.project.project import Project
from es.recording.artifact import RecordedBuild
from es.recording.build_system import ShrinkCommand
from es.recording.from_source import compile_from_source
from es.recording.private_view import in_private_view
from es.recording.proof import prove
from es.recording.recorder import record
from es.runs.runner import JobRunner
from tests.protection_support import TRACED

SOURCES = {
    "main.c": "#include <stdio.h>\nint answer(void);\n"
    'int main(void) { printf("%d\\n", answer()); }',
    "lib/answer.c": "int base(void);\nint answer(void) { return base() + 2; }",
    "lib/base.c": "#ifndef BASE\n#define BASE 40\n#endif\nint base(void) { return BASE; }",
    "lib/unused.c": "int unused(void) { return 7; }",
}
LINKED = ["lib/answer.c", "lib/base.c", "main.c"]
MAKEFILE = """\
CC = clang
CFLAGS = -Oz -Wall -Werror -MMD
app: main.o lib/answer.o lib/base.o
\t$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@
clean:
\trm -f app *.o lib/*.o
"""


def _has_private_view():
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as folder:
        words = in_private_view(["true"], Path(scratch), [folder])
        return not subprocess.run(words, capture_output=True).returncode


def need_private_view():
    if not _has_private_view():
        pytest.skip("This system allows no overlay in a mount namespace.")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def shell(script, folder=None):
    done = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tree(folder):
    """Every file with its content and its time, to show that nothing was touched."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def recorded(*build):
    """Records a build of the current folder into a folder beside it."""
    command = ShrinkCommand(["--output_path", "../out"], build)
    return RecordedBuild(*record(build, Path("../out/recording").resolve()), command)


def proven(pool, script, artifact=None):
    build = recorded("sh", "-ec", script)
    chosen = build.artifact(artifact and Path(artifact))
    toolchain = build.toolchain(chosen)
    return prove(build.recording, chosen, toolchain, JobRunner(pool), 1)


def sources_of(proof):
    return sorted(module.source for module in proof.modules.corpus.modules)


def relinked(proof, objects, output):
    """Writes the artifact that these objects make, by module name."""
    linker = LinkRunner(proof.link.toolchain, proof.link, None)
    with linker.linked(LinkPlan(objects)) as image:
        output.write_bytes(linker.shipped(image.path).read_bytes())
    output.chmod(0o755)
    return output


def rebuilt(proof, output):
    """The artifact, compiled again from source with no policy."""
    objects = compile_from_source(proof.link.recording, proof.modules.compiles, [], 1)
    return relinked(proof, objects, output)


def project_of(proof, pool, size_command=None):
    """The project that es_shrink would search."""
    linker = LinkRunner(proof.link.toolchain, replace(proof.link, keeps_symbols=True), size_command)
    linker.sharing_links, linker.object_edits = proof.sharing_links, proof.object_edits
    return Project(proof.modules.corpus.modules, JobRunner(pool), linker, outputs=TRACED)
