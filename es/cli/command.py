"""What every command shares: flags of its own, one message per failure, and exit codes."""

import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from absl import flags

from es.errors import EsError, InputError

INTERRUPTED = 130


def run_command(
    usage: str,
    define: Callable[[flags.FlagValues], None],
    run: Callable[[flags.FlagValues], int | None],
) -> NoReturn:
    """`usage` says what the command does, and shows one example."""
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # SIGINT too, since a shell starts its background jobs with that ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    name = os.path.basename(sys.argv[0])
    values = flags.FlagValues()
    define(values)
    if {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(sys.argv[1:]):
        print(f"{usage.strip()}\n\nFlags:\n{_flag_help(values)}")
        sys.exit(0)
    try:
        _parse(values, name)
        sys.exit(run(values) or 0)
    except EsError as error:
        print(f"{name}: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        print(f"{name}: interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except OSError as error:
        print(f"{name}: {error}", file=sys.stderr)
        sys.exit(1)


def notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def require(values: flags.FlagValues, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not values[name].value]:
        raise InputError(f"{' and '.join(missing)} must be given. --help shows an example.")


def _parse(values: flags.FlagValues, name: str) -> None:
    try:
        stray = values([name, *sys.argv[1:]])[1:]
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.?')}. --help lists the flags.") from None
    if stray:
        raise InputError(f"{stray[0]!r} is not a flag. Lists are joined by commas; see --help.")


def _flag_help(values: flags.FlagValues) -> str:
    lines = []
    for flag in values.flags_by_module_dict().values():
        for each in flag:
            default = f" (default: {each.default_as_str})" if each.default else ""
            text = " ".join(f"{each.help}{default}".split())
            lines += [f"  --{each.name}", flags.text_wrap(text, 100, " " * 6)]
    return "\n".join(lines)
