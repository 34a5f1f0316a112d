"""Running a command that sees the build's folders at their own paths, and changes only copies.

An overlay in a mount namespace takes whatever is written to those folders. Landlock denies every
other write, and the network. This module is a program, since only a process with one thread can
enter a namespace.
"""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from es.processes.sandbox import Sandbox

UNAVAILABLE = 125  # The exit code if there can be no such view. Standard error then says why.
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000


def in_private_view(command: Sequence[str], scratch: Path, folders: Iterable[str]) -> list[str]:
    """The words that run `command` so. The first folder must be covered, and the others may be."""
    return [sys.executable, "-P", "-m", __name__, str(scratch), *folders, "--", *command]


def _call(function: str, *arguments: str | int | None) -> None:
    words = (os.fsencode(each) if isinstance(each, str) else each for each in arguments)
    if ctypes.CDLL(None, use_errno=True)[function](*words):
        raise OSError(f"{function} fails: {os.strerror(ctypes.get_errno())}")


def _enter_namespace() -> bool:
    """Returns whether that took a user namespace, as it does for anyone but root."""
    user, group = os.getuid(), os.getgid()
    try:
        _call("unshare", _NEW_MOUNTS)
        is_unprivileged = False
    except OSError:
        _call("unshare", _NEW_MOUNTS | _NEW_USERS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        is_unprivileged = True
    _call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)  # Or the mounts would spread.
    return is_unprivileged


def _opened(folder: Path) -> str:
    """A name for the folder that holds no comma or colon, and that no later mount hides."""
    return f"/proc/self/fd/{os.open(folder, os.O_PATH)}"


def _cover(folder: str, layers: Path, is_unprivileged: bool) -> None:
    def mount() -> None:
        for name in ("upper", "work"):
            (layers / name).mkdir()
        places = {"lower": Path(folder), "upper": layers / "upper", "work": layers / "work"}
        options = [f"{name}dir={_opened(place)}" for name, place in places.items()]
        options += ["userxattr"] * is_unprivileged
        _call("mount", "overlay", folder, "overlay", 0, ",".join(options))

    layers.mkdir()
    try:
        mount()
    except OSError:  # Some file systems cannot hold an overlay's files, such as a container's.
        _call("mount", "tmpfs", str(layers), "tmpfs", 0, None)
        mount()


def _enter(scratch: Path, folders: Sequence[str]) -> list[Path]:
    """Returns the folders that are now covered."""
    here, is_unprivileged = os.getcwd(), _enter_namespace()
    real_scratch, covered = _opened(scratch), list[Path]()
    for number, folder in enumerate(sorted(folders, key=len)):
        if not any(map(Path(folder).is_relative_to, covered)):
            with contextlib.suppress(*([] if folder == folders[0] else [OSError])):
                _cover(folder, Path(real_scratch, f"layers-{number}"), is_unprivileged)
                covered.append(Path(folder))
    if any(map(scratch.is_relative_to, covered)):
        _call("mount", real_scratch, str(scratch), None, _BIND | _RECURSIVE, None)
    os.chdir(here)
    return covered


def _main(scratch: str, *words: str) -> int:
    end = words.index("--")
    try:
        covered = _enter(Path(scratch), words[:end])
    except OSError as error:
        print(error, file=sys.stderr)
        return UNAVAILABLE
    # Messages stay in English, so that a denial is recognised.
    sandbox = Sandbox([Path(scratch), *covered], variables={"TMPDIR": scratch, "LANGUAGE": "C"})
    return sandbox.start(words[end + 1 :]).wait()


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
