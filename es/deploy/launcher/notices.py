"""Warnings that a whole build shows once, though es_cc starts anew for each file."""

import contextlib
import hashlib
import os
import re
import sys
import time

from es.deploy.launcher.chosen import ChosenPolicy
from es.deploy.launcher.invocation import Invocation
from es.files import cache_directory

# Configure checks hide messages, and some take any message for a failure.
_CONFIGURE_CHECK = re.compile(
    r"[/ ]conftest\b|/CMakeFiles/(?:CMakeTmp|CMakeScratch|\d+\.\d+)|/meson-private/"
)
_QUIET_SECONDS = 3600


def warn_once(warning: str, chosen: ChosenPolicy, invocation: Invocation) -> None:
    """The first command to leave a mark speaks. The rest keep the mark fresh."""
    places = [f"{os.getcwd()}/", *invocation.sources, invocation.output or ""]
    if _CONFIGURE_CHECK.search(" ".join(places)):
        return
    key = hashlib.sha256(repr((chosen.files, chosen.digest, warning)).encode()).hexdigest()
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
