"""Recording the build that es_shrink was given, and choosing which of its compilers to tune."""

import os
from functools import partial

from es.compilers.base import Compiler
from es.errors import InputError
from es.policy.file import read_policy
from es.policy.options import MIXED
from es.policy.policy import CLANG, COMPILER
from es.recording.artifact import RecordedBuild
from es.recording.pruning import prune
from es.recording.recorder import record
from es.search.options.offers import LTO
from es.search.settings import ALLOCATION
from es.tool_names import MAKES, tool_name
from es.workflows.shrink.folder import ShrinkFolder
from es.workflows.shrink.request import BuildSource, ShrinkRequest


def recorded_build(source: BuildSource, folder: ShrinkFolder) -> RecordedBuild:
    """Make stops at an image that overflows, so it then runs again and is told to keep going."""
    command, pruning = source.command.build, partial(prune, source.command, source.artifacts)
    recording, run = record(command, folder.recording, pruning)
    if run.forced_images and any(tool_name(each.words[0]) in MAKES for each in run.programs):
        going_on = ["env", f"MAKEFLAGS={os.environ.get('MAKEFLAGS', '')} -k", *command]
        recording, run = record(going_on, folder.recording, pruning)
    return RecordedBuild(recording, run, source.command)


def preferred_compiler(request: ShrinkRequest, folder: ShrinkFolder) -> str:
    """What to tune in a build that has both compilers. An earlier result keeps its own."""
    settings, earlier = request.settings, request.policy
    if not earlier and folder.policy.exists():
        earlier = read_policy(folder.policy)
    if earlier and not earlier.is_compiler:
        return earlier.compiler
    if settings.own_guess:
        return settings.own_guess.compiler
    if settings.by_caller or ALLOCATION in settings.levers:
        return CLANG
    return "" if LTO in settings.allow else MIXED


def require_supported(request: ShrinkRequest, toolchain: Compiler) -> None:
    settings, given = request.settings, request.policy or COMPILER
    if not given.is_compiler and given.compiler != toolchain.name:
        cause = f"--policy is for {given.compiler}, and this build compiles with {toolchain.name}."
        raise InputError(cause, "Leave --policy out.")
    if settings.own_guess:
        settings.own_guess.require_compiler(toolchain.name)
    if toolchain.name != CLANG and (settings.by_caller or ALLOCATION in settings.levers):
        flag = "--by_caller" if settings.by_caller else f"--levers {ALLOCATION}"
        raise InputError(
            f"{flag} needs clang, and this build has {toolchain.name}.", "Leave it out."
        )
