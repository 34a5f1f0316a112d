"""The bitcode that an LTO link takes from files whose compile was not seen."""

import contextlib
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cache, partial
from pathlib import Path

from es.binaries.archives import ArchiveError, ArchiveMember, members
from es.binaries.bitcode import read_header
from es.binaries.lto import is_bitcode
from es.compilers.clang.facts import BitcodeContents
from es.compilers.clang.function_bodies import BitcodeFunctions
from es.compilers.clang.installation import Installation
from es.compilers.facts import ModuleFacts


def bitcode_inputs(
    paths: Iterable[Path], find_clang: Callable[[], Installation], known: Container[bytes] = ()
) -> Iterator[ModuleFacts]:
    """The bitcode in these objects and archives, but the `known` modules. Each has no level."""
    toolchain = cache(find_clang)
    for path in paths:
        # The linker reports an input that cannot be read.
        with contextlib.suppress(ArchiveError, OSError, ValueError):
            for member in members(path):
                if is_bitcode(bytes(member.data[:4])) and bytes(member.data) not in known:
                    target, lto = read_header(bytes(member.data))
                    contents = BitcodeContents(path, partial(_text, member, toolchain(), target))
                    yield ModuleFacts(str(path), "", target, lto, contents, compiler=toolchain())


def _text(member: ArchiveMember, toolchain: Installation, target: str) -> bytes:
    with tempfile.NamedTemporaryFile(prefix="es-member-", suffix=".bc") as file:
        file.write(member.data)
        file.flush()
        return BitcodeFunctions(Path(file.name), toolchain.clang, target).text()
