"""Starting a program that reaches only the files that it is given, and no network.

Landlock guards the files and a seccomp filter the sockets. Neither needs privileges or user
namespaces. Both apply to one thread and to whatever it starts, so a short-lived thread confines
itself and starts the program, and no code has to run between fork and exec.
"""

import contextlib
import ctypes
import errno
import os
import platform
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _LIST, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_RIGHTS_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16}  # How many each version of Landlock has.
_FIRST_SCOPED_VERSION, _OWN_SOCKETS_AND_SIGNALS = 6, 3
_DEVICES = [Path("/dev", name) for name in ("null", "zero", "random", "urandom")]

_SET_SECCOMP, _FILTER_MODE, _SET_NO_NEW_PRIVILEGES = 22, 2, 38
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _SECOND_ARGUMENT_AT = 0, 4, 24
_ALLOW, _SKIP, _DENY = 0x7FFF0000, 0x50000, 0x50000 | errno.EACCES
_IO_URING_SETUP = 425  # A ring can open sockets too.


class _Calls(NamedTuple):
    """The numbers of the filtered system calls on one architecture."""

    architecture: int
    open_sockets: Sequence[int]
    set_times: Sequence[int]  # The second argument of each is null if it acts on an open file.


# A machine also runs the programs of its 32-bit ancestor, as some vendors' tools are.
_CALLS_BY_MACHINE = {
    "x86_64": [_Calls(0xC000003E, [41], [280]), _Calls(0x40000003, [102, 359], [320, 412])],
    "aarch64": [_Calls(0xC00000B7, [198], [88]), _Calls(0x40000028, [281], [348, 412])],
    "riscv64": [_Calls(0xC00000F3, [198], [88])],
}


@dataclass(frozen=True)
class Sandbox:
    """What a program and its children may reach. Each path stands for all that lies beneath it."""

    writable: Sequence[Path]
    readable: Sequence[Path] = (Path("/"),)
    listable: Sequence[Path] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # Added to its environment.

    def start(self, words: Sequence[str | Path], **options: Any) -> "subprocess.Popen[bytes]":
        """Takes the options of `subprocess.Popen`."""
        given = options.pop("env", None)
        environment = {**(os.environ if given is None else given), **self.variables}

        def start_confined() -> "subprocess.Popen[bytes]":
            _confine_thread(self)
            return subprocess.Popen(words, env=environment, **options)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(start_confined).result()


def start_program(
    words: Sequence[str | Path], sandbox: Sandbox | None, **options: Any
) -> "subprocess.Popen[bytes]":
    return sandbox.start(words, **options) if sandbox else subprocess.Popen(words, **options)


@cache
def why_unavailable() -> str | None:
    """The reason why this machine offers no such sandbox, or None if it does."""
    if sys.platform != "linux" or platform.machine() not in _CALLS_BY_MACHINE:
        return "Landlock needs Linux on x86-64, AArch64 or RISC-V"
    with ThreadPoolExecutor(1) as thread:
        error = thread.submit(_confine_thread, Sandbox(())).exception()
    return f"the kernel offers no Landlock ({error})" if error else None


def _confine_thread(sandbox: Sandbox) -> None:
    _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _restrict_files(sandbox)
    program = _filter_program()
    instructions = ctypes.create_string_buffer(b"".join(program))
    header = struct.pack("HP", len(program), ctypes.addressof(instructions))
    _call("prctl", _SET_SECCOMP, _FILTER_MODE, header, 0, 0)


def _restrict_files(sandbox: Sandbox) -> None:
    version = _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    every_right = (1 << _RIGHTS_BY_VERSION[min(version, max(_RIGHTS_BY_VERSION))]) - 1
    scopes = _OWN_SOCKETS_AND_SIGNALS if version >= _FIRST_SCOPED_VERSION else 0
    handled = struct.pack("=QQQ", every_right, 0, scopes)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        for paths, rights in (
            ([*sandbox.writable, *_DEVICES], every_right),
            (sandbox.readable, _EXECUTE | _READ_FILE | _LIST),
            (sandbox.listable, _LIST),
        ):
            for path in paths:
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    _allow(ruleset, path, rights)
        _call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    opened = os.open(path, os.O_PATH)
    try:
        rule = struct.pack("=Qi", rights if path.is_dir() else rights & _RIGHTS_OF_A_FILE, opened)
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    finally:
        os.close(opened)


def _filter_program() -> list[bytes]:
    """Denies new sockets. It also skips setting a file's times by name, which Landlock allows."""

    def instruction(code: int, value: int, skipped_if_unequal: int = 0) -> bytes:
        return struct.pack("=HBBI", code, 0, skipped_if_unequal, value)

    def if_equal(value: int, body: Sequence[bytes]) -> list[bytes]:
        return [instruction(_IF_EQUAL, value, len(body)), *body]

    allow, skip, deny = (instruction(_RETURN, verdict) for verdict in (_ALLOW, _SKIP, _DENY))
    skip_unless_open = [instruction(_LOAD, _SECOND_ARGUMENT_AT), *if_equal(0, [allow]), skip]
    program = [instruction(_LOAD, _ARCHITECTURE_AT)]
    for calls in _CALLS_BY_MACHINE[platform.machine()]:
        checks = [instruction(_LOAD, _NUMBER_AT)]
        for number in (*calls.open_sockets, _IO_URING_SETUP):
            checks += if_equal(number, [deny])
        for number in calls.set_times:
            checks += if_equal(number, skip_unless_open)
        program += if_equal(calls.architecture, [*checks, allow])
    return [*program, deny]


def _call(function: str, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result = ctypes.CDLL(None, use_errno=True)[function](*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
