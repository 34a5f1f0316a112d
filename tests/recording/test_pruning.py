"""A recording holds nothing of the steps that play no part in the artifact."""

import json
from functools import partial
from pathlib import Path

import pytest

from es.errors import InputError
from es.recording.artifact import RecordedBuild
from es.recording.build_system import ShrinkCommand
from es.recording.pruning import prune, require_sources_known
from es.recording.recorder import record
from es.recording.recording import INDEX_FILE, Recording
from tests.recording.support import write

FOLDER = Path("../recording")
LINK = "clang main.o answer.o base.o -o app"
BUILD = f"clang -Oz -c main.c lib/answer.c lib/base.c; {LINK}"
TOOL = "clang -DKEY='\"canary\"' -c tool.c; clang tool.o -Wl,--defsym=canary=1 -o tool"


@pytest.fixture
def project(project):
    sign = '{ cat "$2"; echo "$1"; } > "$3"'
    write(project, {"sign.sh": sign, "tool.c": "char key[] = KEY; int main(void) { return 0; }"})
    return project


def pruned(script, artifact=None):
    command = ShrinkCommand([], ["sh", "-ec", script])
    pruning = partial(prune, command, [Path(artifact)] if artifact else [])
    return RecordedBuild(*record(command.build, FOLDER.resolve(), pruning), command)


def is_stored(text):
    return any(text in path.read_bytes() for path in FOLDER.rglob("*") if path.is_file())


def test_only_the_way_to_the_artifact_is_stored(project):
    later = "sh sign.sh needed app app.bin; sh sign.sh canary app.bin app.signed"
    build = pruned(
        f"{BUILD}; {TOOL}; llvm-objcopy --add-symbol canary=1 app a2; {later}", "app.bin"
    )
    assert build.artifact(Path("app.bin")).link.linked == "app"
    assert (is_stored(b"needed"), is_stored(b"canary")) == (True, False)
    stored = Recording.load(FOLDER)
    assert stored.forgotten_compiles == [(str(project / "tool.c"), str(project / "tool.o"))]
    assert stored.forgotten_links == [str(project / "tool")]


def test_a_failed_build_keeps_its_compiles_but_not_its_signing(project):
    pruned(f"{BUILD}; llvm-strip app; sh sign.sh canary app signed; llvm-strip app -o a; false")
    assert not is_stored(b"canary")
    assert len(pruned("true", "app").artifact(Path("app")).compiles) == 3


def test_a_link_of_the_same_objects_stays_known_without_its_later_steps(project):
    other = "clang main.o base.o answer.o -o other; sh sign.sh canary other signed; mv signed other"
    pruned(f"{BUILD}; {other}", "app")
    assert not is_stored(b"canary")
    assert [Path(path).name for path in pruned("true", "app").programs] == ["app", "other"]


def test_a_source_whose_other_compile_was_forgotten_asks_for_a_rebuild(project):
    pruned(f"{BUILD}; clang -c lib/unused.c -o old.o", "app")
    build = pruned(f"clang -c lib/unused.c; {LINK} unused.o", "app")
    with pytest.raises(InputError, match=r"did not compile old\.o"):
        require_sources_known(build, build.artifact(Path("app")))
    build = pruned("clang -c lib/unused.c -o old.o", "app")
    require_sources_known(build, build.artifact(Path("app")))


def test_a_recording_that_holds_every_step_opens_and_is_pruned(project):
    record(["sh", "-ec", f"{BUILD}; sh sign.sh canary app signed"], FOLDER.resolve())
    stored = json.loads((FOLDER / INDEX_FILE).read_text())
    earlier = {key: value for key, value in stored.items() if not key.startswith("forgotten")}
    (FOLDER / INDEX_FILE).write_text(json.dumps(earlier))
    assert is_stored(b"canary")
    assert len(pruned("true").artifact(None).compiles) == 3
    assert not is_stored(b"canary")
