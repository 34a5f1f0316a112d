"""What every command shares: flags of its own, one message per failure, and exit codes."""

import codecs
import contextlib
import gc
import io
import math
import os
import re
import select
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import takewhile
from typing import NoReturn

from absl import flags

from es import __version__
from es.errors import EsError, InputError
from es.files import cache_directory, close_private_cache
from es.machine import reporting_exhaustion
from es.requests.flags import Flag, Values
from es.requests.keywords import notice

INTERRUPTED = 130
_READER_LEFT = 128 + signal.SIGPIPE
_HELP_FLAGS = {"-h", "-help", "--help", "--helpshort", "--helpfull"}
_REPEAT_SECONDS = 5
_BYTE_ORDER_MARK = os.fsdecode(codecs.BOM_UTF8)


def command(
    usage: str, defined: Iterable[Flag], takes_command: bool = False
) -> Callable[[Callable[[Values], int | None]], Callable[[], NoReturn]]:
    """Makes a command's entry point of a function that takes its flags and returns its exit code.

    `usage` says what the command does, and shows one example. With `takes_command`, the words
    after `--` are another program's, and are left to the function.
    """

    def parse_and_run(run: Callable[[Values], int | None], name: str) -> int:
        values, own = Values(defined), list(takewhile("--".__ne__, sys.argv[1:]))
        if _HELP_FLAGS & set(own):
            print(f"{usage.strip()}\n\nFlags:\n{_flag_help(values)}")
            return 0
        if {"-version", "--version"} & set(own):
            print(f"{name} {__version__}")
            return 0
        if takes_command:
            hint = "" if "--" in sys.argv else "Your build command goes after --."
            _parse(values, name, own, "Your build command goes after --; see --help.", hint)
        else:
            _parse(values, name, sys.argv[1:], "Lists are joined by commas; see --help.")
        output = values.output_path if "output_path" in values else None
        close_private_cache()
        with reporting_exhaustion(*filter(None, [cache_directory(), output])):
            return run(values) or 0

    return lambda run: partial(_run_and_exit, partial(parse_and_run, run))


def _run_and_exit(run: Callable[[str], int]) -> NoReturn:
    gc.freeze()  # Later collections, and those of the exit, pass over all that was loaded.
    gc.enable()
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    name = os.path.basename(sys.argv[0])
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name need not be text.
    try:
        _unwind_on_signals()
        status = run(name)
        print(end="", flush=True)
    except EsError as error:
        status = _fail(name, error, error.exit_code)
    except KeyboardInterrupt:
        status = _fail(name, "interrupted.", INTERRUPTED)
    except OSError as error:
        status = _READER_LEFT if _reader_has_left() else _fail(name, error, 1)
    # Nothing is left to unwind, and a signal during Python's own exit would print a traceback.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if callable(signal.getsignal(number)):
            signal.signal(number, lambda *_: os._exit(status))
    _drop_unwritable_output()
    sys.exit(status)


def _unwind_on_signals() -> None:
    """Makes SIGTERM and SIGHUP act as Ctrl-C does, so that children end and temporary files go."""
    last = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal last
        # A closing terminal and `timeout` both signal twice, which must not cut the cleanup short.
        if time.monotonic() - last > _REPEAT_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    # SIGINT too, since a shell starts its background jobs with that ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, interrupt)


def _fail(name: str, message: object, status: int) -> int:
    with contextlib.suppress(OSError):  # The terminal may be gone.
        notice(f"{name}: {message}")
    return status


def _reader_has_left() -> bool:
    """Whether standard output is a pipe that nobody reads any more."""
    watcher = select.poll()
    watcher.register(1, 0)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in watcher.poll(0))


def _drop_unwritable_output() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def with_flag_files(values: Values, words: list[str]) -> Iterator[str]:
    """The words, with each --flagfile replaced by its lines."""
    files = re.findall(r"-flagfile[=\0]([^\0]+)", "\0".join(words))
    for file in files:
        if os.path.isfile(file) and not os.path.getsize(file):
            notice(f"{file} is empty, so it sets no flag.")
    named = " or ".join(files)
    try:
        for word in values.read_flags_from_files(words):
            if "\0" in word:
                raise UnicodeError
            if not word.startswith(_BYTE_ORDER_MARK):
                yield word
            # absl takes the mark for a part of the first line, whatever that line is.
            elif (line := word.removeprefix(_BYTE_ORDER_MARK).strip()) and line[0] not in "#/":
                yield from with_flag_files(values, [line])
    except UnicodeError:
        raise InputError(f"{named} is not UTF-8 text.", "Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{named} includes itself.", "Remove that --flagfile from it.") from None


def _parse(values: Values, name: str, words: list[str], stray_fix: str, hint: str = "") -> None:
    try:
        stray = values([name, *with_flag_files(values, words)])[1:]
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.? ')}. --help lists the flags.", hint) from None
    if stray:
        raise InputError(f"{stray[0]!r} is not a flag.", stray_fix)
    values.refuse_empty("size_command")


def _flag_help(values: Values) -> str:
    lines = []
    for name in values:
        flag = values[name]
        default = f" (default: {flag.default_as_str})" if flag.default else ""
        text = " ".join(f"{flag.help}{default}".split())
        lines += [f"  --{name}", flags.text_wrap(text, 100, " " * 6)]
    return "\n".join([*lines, "  --version", "      Print the release, and exit."])
