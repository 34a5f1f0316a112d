"""An edit after the build never gives an artifact that mixes two versions."""

from pathlib import Path

import pytest

from es.errors import EsError
from es.recording.edits import RecordedInputs
from tests.recording.support import proven, shell, sources_of, write

FILES = {
    "include/version.h": "#define BASE 40",
    "lib/base.c": '#include "version.h"\nint base(void) { return BASE; }',
    "pack.sh": 'cat "$1" "$TRAILER" > "$2"',
    "trailer": "1",
}
BUILD = "clang -Oz -Iinclude -c main.c lib/answer.c lib/base.c; clang *.o -o app"


@pytest.fixture
def project(project, monkeypatch):
    write(project, FILES)
    monkeypatch.setenv("TRAILER", str(project / "trailer"))
    return project


def test_each_kind_of_edit_stops_the_hand_over(project, pool):
    shell("clang -c lib/unused.c -o u; llvm-ar rc ../libold.a u; sleep 0.1")
    script = f"{BUILD} '{project.parent}/libold.a'; sh pack.sh app app.bin"
    inputs = RecordedInputs(proven(pool, script, "app.bin"))
    for name, said in [
        ("include/version.h", "version.h has changed"),
        ("lib/version.h", "lib/version.h has changed"),
        ("../libold.a", "libold.a has changed"),
        ("pack.sh", "pack.sh has changed"),
        ("trailer", "a step after the link"),
    ]:
        path = Path(name)
        before = path.read_bytes() if path.exists() else None
        path.write_text("#define BASE 41")
        with pytest.raises(EsError, match=said), inputs.unchanged(Path("policy.json")):
            pass
        path.write_bytes(before) if before else path.unlink()
    with inputs.unchanged(Path("policy.json")):  # An edit that was undone is no matter.
        pass
    with (
        pytest.raises(EsError, match=r"main\.c has changed"),
        inputs.unchanged(Path("policy.json")),
    ):
        Path("main.c").write_bytes(Path("main.c").read_bytes())


def test_a_module_whose_header_changed_after_its_compile_stays_as_built(project, pool):
    proof = proven(pool, f"{BUILD}; sleep 0.05; echo '#define BASE 41' > include/version.h")
    assert sources_of(proof) == ["lib/answer.c", "main.c"]
    assert "version.h has changed" in proof.left_alone["lib/base.c"]
