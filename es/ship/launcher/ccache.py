"""Working with ccache, which by itself would not notice that a policy has changed."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from es.compilers.clang.toolchain import Toolchain, find_toolchain
from es.compilers.gnu_driver import Command
from es.errors import InputError
from es.ship.launcher.child import Workspace, exit_code, show
from es.ship.launcher.chosen import ChosenPolicy
from es.ship.launcher.own_process import LauncherFlags, cannot_run, es_cc_again
from es.ship.launcher.script_run import compile_words
from es.tool_names import tool_name


def is_behind_ccache(command: Command) -> bool:
    """For `es_cc ccache clang`, and for a `clang` that is a link to ccache."""
    return bool(_ccache_wrappers(command)) or _is_ccache(command.compiler)


def toolchain_behind(command: Command) -> Toolchain:
    """The compiler itself, probed with no cache in the way: a cached probe asks no question."""
    compiler = command.compiler
    if _is_ccache(compiler):
        found = (shutil.which(os.path.basename(compiler), path=path) for path in os.get_exec_path())
        compiler = next((path for path in found if path and not _is_ccache(path)), compiler)
    if os.path.basename(compiler).startswith("clang-cl"):
        compiler = os.path.join(os.path.dirname(_real_path(compiler)), "clang")
    if "CCACHE_DISABLE" in os.environ:
        return find_toolchain(compiler)
    os.environ["CCACHE_DISABLE"] = "1"
    try:
        return find_toolchain(compiler)
    finally:
        del os.environ["CCACHE_DISABLE"]


def _ccache_wrappers(command: Command) -> list[str]:
    return [word for word in command.wrappers if os.path.basename(word).startswith("ccache")]


def _is_ccache(program: str) -> bool:
    return "ccache" in (tool_name(program), tool_name(_real_path(program)))


def _real_path(program: str) -> str:
    return os.path.realpath(shutil.which(program) or program)


def compile_through_ccache(
    command: Command, chosen: ChosenPolicy, source: str, plugin: Path | None, workspace: Workspace
) -> int:
    """ccache sees the user's own command and the policy's digest, and calls es_cc on a miss."""
    again = [*es_cc_again(chosen.flags), "--within_ccache", f"--source={source}"]
    script, digest = workspace.path / "compile.sh", workspace.path / "digest"
    script.write_bytes(os.fsencode(f'exec {shlex.join(again)} "$@"\n'))
    digest.write_text(f"{chosen.digest_for(source)} {plugin.name if plugin else ''}")

    ccache = _ccache_wrappers(command)[:1]
    program = ccache[0] if ccache else _real_path(command.compiler)
    asked = subprocess.run(
        [program, "--get-config", "extra_files_to_hash"], capture_output=True, check=False
    )
    hashed = [os.fsdecode(asked.stdout).strip(), str(digest)]
    settings = {
        "CCACHE_PREFIX": f"/bin/sh {script}",
        "CCACHE_EXTRAFILES": os.pathsep.join(filter(None, hashed)),
    }
    words = compile_words(chosen, Command([*ccache, *command.with_flags([])]), workspace)
    return workspace.start(words, settings).wait()


def preprocess_for_ccache(options: LauncherFlags, command: Command) -> int:
    """For `ccache es_cc clang`: policy and compiler pose as headers, which ccache hashes.

    Only line markers are added, so the output means the same if it was not for ccache after all.
    """
    chosen = ChosenPolicy(options)
    try:
        status = subprocess.call(command.words, close_fds=False)
    except OSError as error:
        raise cannot_run(command.words[0], error) from None
    if status:
        return exit_code(status)
    compiler = _real_path(command.compiler)
    digest = chosen.digest_for(os.path.abspath(command.invocation.sources[0]))
    names = [*chosen.dependencies, compiler, f"<policy {digest}>"]
    trailer = os.fsencode("".join(f'# 1 "{name}"\n' for name in names))
    if (output := command.invocation.output) not in ("", "-"):
        with open(output, "ab") as file:
            file.write(trailer)
    else:
        show(sys.stdout, trailer)
    return 0


def refuse_unhashed_prefix() -> None:
    """As ccache's prefix, es_cc runs only on a miss, and so has no say in the key."""
    as_prefix = "es_cc" in os.environ.get("CCACHE_PREFIX", "") and "CCACHE_DISABLE" in os.environ
    if as_prefix and not os.environ.get("CCACHE_EXTRAFILES"):
        raise InputError(
            "With es_cc in CCACHE_PREFIX, ccache would keep stale objects when the policy changes. "
            "Unset it and write: es_cc --policy FILE ccache clang++ ARGS..."
        )
