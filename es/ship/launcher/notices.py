"""Warnings that a whole build shows once, though es_cc starts anew for each file."""

import contextlib
import hashlib
import os
import sys
import time

from es.compilers.driver_flags import COMPILER_CHECK
from es.compilers.gnu_driver import Invocation
from es.files import cache_directory
from es.ship.launcher.chosen import ChosenPolicy

_QUIET_SECONDS = 3600


def warn_once(warning: str, chosen: ChosenPolicy, invocation: Invocation, topic: str = "") -> None:
    """The first command to leave a mark speaks. The rest keep the mark fresh.

    Warnings on one `topic` count as the same warning, whatever their words.
    """
    # Configure checks hide messages, and some take any message for a failure.
    paths = ["", *invocation.sources, invocation.output]
    if any(COMPILER_CHECK.search(os.path.join(os.getcwd(), path)) for path in paths):
        return
    key = hashlib.sha256(repr((chosen.files, chosen.digest, topic or warning)).encode()).hexdigest()
    mark = cache_directory() / "warnings" / key[:32]
    with contextlib.suppress(OSError):
        if time.time() - mark.stat().st_mtime > _QUIET_SECONDS:
            mark.unlink()
    # With nowhere to leave the mark, every command speaks.
    with contextlib.suppress(OSError):
        mark.parent.mkdir(parents=True, exist_ok=True)
        try:
            mark.touch(exist_ok=False)
        except FileExistsError:
            mark.touch()
            return
    print(f"es_cc: {warning}", file=sys.stderr)
