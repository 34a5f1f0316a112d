"""Working with ccache, which by itself would not notice that a policy has changed."""

import os
import shlex
import shutil
import subprocess
import sys

from es.deploy.launcher.child import Workspace, exit_code
from es.deploy.launcher.chosen import ChosenPolicy
from es.deploy.launcher.launch import Command, Options, cannot_run
from es.errors import InputError


def is_behind_ccache(command: Command) -> bool:
    """For `es_cc ccache clang`, and for a `clang` that is a link to ccache."""
    programs = [*command.wrappers, os.path.realpath(shutil.which(command.compiler) or "")]
    return "ccache" in map(os.path.basename, programs)


def compile_through_ccache(
    command: Command, chosen: ChosenPolicy, source: str, workspace: Workspace
) -> int:
    """ccache sees the user's own command and the policy's digest, and calls es_cc on a miss."""
    again = [sys.executable, "-P", "-m", "es.cli.cc", "--within_ccache", f"--source={source}"]
    again += [f"--policy={chosen.name}", f"--all_levels={chosen.all_levels}"]
    script, digest = workspace.path / "compile.sh", workspace.path / "digest"
    script.write_bytes(os.fsencode(f'exec {shlex.join(again)} "$@"\n'))
    digest.write_text(chosen.digest_for(source))

    ccache = [word for word in command.wrappers if os.path.basename(word) == "ccache"][:1]
    program = ccache[0] if ccache else os.path.realpath(shutil.which(command.compiler) or "")
    asked = subprocess.run(
        [program, "--get-config", "extra_files_to_hash"], capture_output=True, check=False
    )
    hashed = [os.fsdecode(asked.stdout).strip(), str(digest)]
    settings = {
        "CCACHE_PREFIX": f"/bin/sh {script}",
        "CCACHE_EXTRAFILES": os.pathsep.join(filter(None, hashed)),
    }
    return workspace.start([*ccache, *command.with_flags([])], settings).wait()


def preprocess_for_ccache(options: Options, command: Command) -> int:
    """For `ccache es_cc clang`: policy and compiler pose as headers, which ccache hashes."""
    chosen = ChosenPolicy(options)
    try:
        status = subprocess.call(command.words, close_fds=False)
    except OSError as error:
        raise cannot_run(command.words[0], error) from None
    if status:
        return exit_code(status)
    compiler = os.path.realpath(shutil.which(command.compiler) or command.compiler)
    source = os.path.abspath(next(iter(command.invocation.sources), ""))
    markers = "".join(f'# 1 "{file}"\n' for file in [*chosen.files, compiler])
    trailer = os.fsencode(f"\n{markers}/* policy {chosen.digest_for(source)} */\n")
    if output := command.invocation.output:
        with open(output, "ab") as file:
            file.write(trailer)
    else:
        sys.stdout.buffer.write(trailer)
    return 0


def refuse_unhashed_prefix() -> None:
    """As ccache's prefix, es_cc runs only on a miss, and so has no say in the key."""
    as_prefix = "es_cc" in os.environ.get("CCACHE_PREFIX", "") and "CCACHE_DISABLE" in os.environ
    if as_prefix and not os.environ.get("CCACHE_EXTRAFILES"):
        raise InputError(
            "With es_cc in CCACHE_PREFIX, ccache would keep stale objects when the policy changes. "
            "Unset it and write: es_cc --policy FILE ccache clang++ ARGS..."
        )
