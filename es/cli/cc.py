"""Run a compiler with a policy. Fits CMAKE_CXX_COMPILER_LAUNCHER and CC=.

Example:
  es_cc --policy run/policy.json clang++ -Oz -c parser.cpp -o parser.o

Flags, which come before the compiler:
  --policy FILE
      A policy file, `compiler` or `pretrained`. (default: pretrained)
  --allocation_policy FILE
      A policy for register allocation, to apply beside --policy.
  --all_levels
      Apply the policy to files built at -O3 too.
  --record DIR
      Apply no policy, and note each compile in DIR for `es_corpus --compile_commands DIR`.
  --source PATH
      The source that a bitcode or preprocessed input came from, to find its local functions.
  --cmake_dir
      Print the folder for find_package(EsInliner), and exit.
  --version
      Print the release of es-inliner, and exit.

With ES_SHIP=off in the environment, no policy applies.
"""

# This runs once per source file, so it does without absl and imports as little as it can.
import gc
import os
import sys

from es import __version__, ship
from es.errors import EsError, InputError
from es.ship.launcher.launch import launch
from es.ship.launcher.own_process import LauncherFlags

_SWITCHES = ("all_levels", "within_ccache")
_VALUED = ("policy", "allocation_policy", "source", "record")


def _parse(words: list[str]) -> tuple[LauncherFlags, list[str]]:
    options = LauncherFlags()
    while words and words[0].startswith("-"):
        word = words.pop(0)
        name, joined, value = word.lstrip("-").partition("=")
        if word == "--":
            break
        if name in ("h", "help"):
            print(__doc__.strip())
            sys.exit(0)
        if name == "version":
            print(f"es_cc {__version__}")
            sys.exit(0)
        if name == "cmake_dir":
            print(os.path.join(os.path.dirname(ship.__file__), "cmake"))
            sys.exit(0)
        if name in _SWITCHES and value.lower() in ("", "true", "false"):
            setattr(options, name, value.lower() != "false")
        elif name in _VALUED:
            value = value if joined or not words else words.pop(0)
            if not value:
                raise InputError(f"--{name} needs a value. --help shows an example.")
            setattr(options, name, value)
        else:
            raise InputError(f"{word} is not a flag of es_cc. Put the compiler before its flags.")
    if not words:
        raise InputError("No compiler was named. Write: es_cc --policy FILE clang++ ARGS...")
    if os.environ.get("ES_SHIP") == "off":  # As while es_shrink records the plain build.
        options.policy, options.allocation_policy = "compiler", ""
    return options, words


def _launch_naming_faults() -> int:
    try:
        return launch(*_parse(sys.argv[1:]))
    except (MemoryError, OSError, RuntimeError) as error:
        from es.machine import raise_if_exhausted

        raise_if_exhausted(error, os.environ.get("TMPDIR") or "/tmp")
        raise


def main() -> None:
    gc.disable()  # The process is short, and collections would only scan the modules that it loads.
    try:
        status = _launch_naming_faults()
        os._exit(status)  # Taking NumPy apart again would only cost time.
    except (EsError, OSError) as error:
        print(f"es_cc: {error}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, EsError) else 1)
    except KeyboardInterrupt:
        import signal

        from es.ship.launcher.child import die_of

        die_of(signal.SIGINT)


if __name__ == "__main__":
    main()
