"""Reading a corpus in ml-compiler-opt's format. Modules are opened only when first used."""

import difflib
import hashlib
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from es.binaries import bitcode
from es.compilers.base import Compiler
from es.compilers.clang.facts import BitcodeContents, facts_of
from es.compilers.clang.flags import (
    FlagEdits,
    bitcode_flags,
    lto_mode,
    optimization_level,
    target_triple,
)
from es.compilers.clang.function_bodies import BitcodeFunctions
from es.compilers.facts import ModuleFacts
from es.errors import InputError
from es.files import native, read_json, read_text
from es.jobs import Blob, Job, Output
from es.machine import raise_if_exhausted
from es.policy.names import IN_NO_PATH
from es.policy.policy import COMPILER, Policy

DESCRIPTION_FILE = "corpus_description.json"
INDEX_FILE = "corpus_index.json"
OLD_LIST_FILE = "module_paths"  # What ml-compiler-opt had before the description.
INDEX_VERSION = 1
MAX_MODULES = 1_000_000
_MAX_LIST_BYTES = 512 << 20
_MAX_COMMAND_BYTES = 16 << 20
_REBUILD = "Rebuild the corpus with es_corpus."
_NO_EDITS = FlagEdits()


class Clang(Compiler, Protocol):
    """What a corpus needs of a `Toolchain`, which in turn makes corpora."""

    @property
    def clang(self) -> Path: ...
    @property
    def major(self) -> int: ...
    @property
    def target(self) -> str: ...
    def cc1_arguments(self, driver_flags: Sequence[str]) -> list[str]: ...


@dataclass(frozen=True, eq=False)
class Module:
    """One source file of a corpus, as bitcode with its `-cc1` flags."""

    corpus: "Corpus" = field(repr=False)
    name: str

    @property
    def compiler(self) -> Clang:
        return self.corpus.toolchain

    @property
    def label(self) -> str:
        return f"{self.corpus.name}/{self.name}"

    @property
    def source(self) -> str:
        indexed = self.corpus.index.get("modules", {}).get(self.name, {})
        return str(indexed.get("source") or self.name.removesuffix(".o"))

    @property
    def object_path(self) -> str | None:
        path = self.corpus.index.get("modules", {}).get(self.name, {}).get("object")
        return path if isinstance(path, str) and path and not IN_NO_PATH.search(path) else None

    def file(self, suffix: str) -> Path:
        return self.corpus.path / f"{self.name}{suffix}"

    @cached_property
    def bitcode(self) -> Blob:
        return self._blob(".bc")

    @property
    def code(self) -> Blob:
        return self.bitcode

    @cached_property
    def thinlto_index(self) -> Blob | None:
        return self._blob(".thinlto.bc") if self.corpus.has_thinlto else None

    @cached_property
    def flags(self) -> tuple[str, ...]:
        """The `-cc1` flags. A file that they name is the corpus's own copy, if there is one."""
        flags = self._original_flags
        for original, copy in self.corpus.side_files.items():
            flags = tuple(
                flag.removesuffix(original) + copy if flag.endswith(f"={original}") else flag
                for flag in flags
            )
        return flags

    @cached_property
    def _original_flags(self) -> tuple[str, ...]:
        flags = bitcode_flags(self.corpus.override or self._stored_arguments())
        return tuple(map(sys.intern, self.corpus.edits.apply(flags)))

    @property
    def level(self) -> str:
        return optimization_level(self.flags)

    @property
    def target(self) -> str:
        return target_triple(self.flags)

    @property
    def lto(self) -> str | None:
        return lto_mode(self.flags)

    @cached_property
    def contents(self) -> BitcodeContents:
        return BitcodeContents(self.bitcode.path, self._as_text)

    def _as_text(self) -> bytes:
        """A lambda in its place would keep an environment from being pickled."""
        return self.functions.text()

    @cached_property
    def facts(self) -> ModuleFacts:
        indexed = self.corpus.index.get("modules", {}).get(self.name, {})
        driver_flags = tuple(str(indexed.get("driver_flags", "")).split())
        return replace(
            facts_of(self.job(), self.compiler), contents=self.contents, driver_flags=driver_flags
        )

    @property
    def functions(self) -> BitcodeFunctions:
        target = self.target or self.compiler.target
        return BitcodeFunctions(self.bitcode.path, self.compiler.clang, target)

    def job(self, policy: Policy = COMPILER, outputs: Output = Output.NONE) -> Job:
        """The job that compiles this module under a policy."""
        return Job(self.bitcode, self.flags, policy, outputs, self.source, self.thinlto_index)

    def _blob(self, suffix: str) -> Blob:
        path = self.file(suffix)
        try:
            with path.open("rb") as file:
                if file.read(4) not in (bitcode.MAGIC, bitcode.WRAPPER_MAGIC):
                    raise InputError(f"{path} is not LLVM bitcode. {_REBUILD}")
            return Blob.of(path)
        except OSError as error:
            raise_if_exhausted(error)
            raise InputError(f"Cannot read {path}: {error.strerror}. {_REBUILD}") from None

    def _stored_arguments(self) -> list[str]:
        path = self.file(".cmd")
        expected = f"It should hold the module's -cc1 arguments, separated by NULs. {_REBUILD}"
        try:
            with path.open("rb") as file:
                if os.fstat(file.fileno()).st_size > _MAX_COMMAND_BYTES:
                    raise InputError(f"{path} is over {_MAX_COMMAND_BYTES >> 20} MiB. {expected}")
                stored = os.fsdecode(file.read())
        except OSError as error:
            raise_if_exhausted(error)
            raise InputError(f"Cannot read {path}: {error.strerror}. {expected}") from None
        if not (stored := stored.rstrip("\0\r\n")):
            raise InputError(f"{path} is empty. {expected}")
        arguments = stored.split("\0")
        if arguments[0] != "-cc1":
            raise InputError(f"{path} does not start with -cc1. {expected}")
        return arguments


class Corpus:
    """A folder of modules, listed in its corpus_description.json."""

    def __init__(self, path: Path, toolchain: Clang, edits: FlagEdits = _NO_EDITS) -> None:
        self.path, self.toolchain, self.edits = path, toolchain, edits
        self.name = path.resolve().name
        description = _read_description(path)
        self.has_thinlto = bool(description.get("has_thinlto"))
        self.override = _override(path, description, toolchain)
        self.index = read_index(path)
        self.modules = [Module(self, name) for name in description["modules"]]
        require_readable(path, bitcode.producer_version(self.modules[0].bitcode.path), toolchain)

    def module(self, name: str) -> Module:
        """The module of this name."""
        if found := self._by_name.get(name):
            return found
        nearest = difflib.get_close_matches(str(name), self._by_name, 1, 0)[0]
        raise InputError(f"{self.path} has no module {name!r}.", f"Did you mean {nearest}?")

    @cached_property
    def _by_name(self) -> dict[str, Module]:
        return {module.name: module for module in self.modules}

    @cached_property
    def side_files(self) -> dict[str, str]:
        """The corpus's copy of each file that flags name, such as a profile, by its first path."""
        copies = {
            original: self.path.absolute() / name
            for original, name in self.index.get("side_files", {}).items()
            if isinstance(name, str) and stays_inside(name)
        }
        return {original: str(copy) for original, copy in copies.items() if copy.is_file()}

    @cached_property
    def signature(self) -> str:
        """A digest of the sources' names, which recognises a project however it is built."""
        names = sorted(PurePosixPath(module.source).name for module in self.modules)
        return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:12]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of every file's size and some modules' content, but not of the folder."""
        sizes = [*self.file_sizes(".bc"), *([] if self.override else self.file_sizes(".cmd"))]
        sample = self.modules[:: len(self.modules) // 200 + 1]
        content = [(module.bitcode.digest, module._original_flags) for module in sample]
        names = [module.name for module in self.modules]
        return hashlib.sha256(json.dumps([names, sizes, content]).encode()).hexdigest()

    def file_sizes(self, suffix: str) -> list[int]:
        """The size of each module's file with this suffix. A missing or empty one is an error."""
        paths = [f"{self.path}/{module.name}{suffix}" for module in self.modules]
        try:
            sizes = [os.stat(path).st_size for path in paths]
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename}: {error.strerror}. {_REBUILD}"
            ) from None
        if 0 in sizes:
            raise InputError(f"{paths[sizes.index(0)]} is empty. {_REBUILD}")
        return sizes


def require_readable(path: Path, written_by: str | None, toolchain: Clang) -> None:
    """Refuses bitcode that a newer LLVM than the toolchain's has written."""
    if written_by and int(written_by.split(".")[0]) > toolchain.major:
        raise InputError(
            f"{path} holds bitcode from LLVM {written_by}, which clang {toolchain.version} "
            f"({toolchain.clang}) cannot read. Name the newer clang with --clang_path, or build "
            "the bitcode with this one."
        )


def all_modules(corpora: Sequence[Corpus]) -> list[Module]:
    return [module for corpus in corpora for module in corpus.modules]


def read_index(path: Path) -> dict[str, Any]:
    """The index that es_corpus keeps in a corpus. It is empty for another tool's corpus."""
    file = path / INDEX_FILE
    if not file.exists():
        return {}
    index = read_json(file, _REBUILD, _MAX_LIST_BYTES)
    if not isinstance(index, dict) or index.get("format_version") != INDEX_VERSION:
        raise InputError(f"{file} is not an index that this es-inliner reads. {_REBUILD}")
    if not _is_well_formed(index):
        raise InputError(f"{file} is damaged. {_REBUILD}")
    return index


def _is_well_formed(index: dict[str, Any]) -> bool:
    shapes = {"compiler": dict, "modules": dict, "notes": list, "skipped": list, "side_files": dict}
    if not all(isinstance(index.get(key, shape()), shape) for key, shape in shapes.items()):
        return False
    skips = index.get("skipped", [])
    if not all(isinstance(row, dict) for row in (*index.get("modules", {}).values(), *skips)):
        return False
    texts = [skip.get(key) for skip in skips for key in ("file", "reason")]
    return all(isinstance(text, str) for text in (*texts, *index.get("notes", [])))


def _read_description(path: Path) -> dict[str, Any]:
    file = path / DESCRIPTION_FILE
    if path.is_file():
        raise InputError(f"{path} is a file. Give the folder that holds {DESCRIPTION_FILE}.")
    if not os.path.lexists(file) and os.path.isfile(path / OLD_LIST_FILE):
        file = path / OLD_LIST_FILE
        description = _old_description(file)
    else:
        description = read_json(file, "Give a folder that es_corpus wrote.", _MAX_LIST_BYTES)
    names = description.get("modules") if isinstance(description, dict) else None
    if not isinstance(names, list) or not names:
        raise InputError(f'{file} lists no "modules". {_REBUILD}')
    if len(names) > MAX_MODULES:
        raise InputError(f"{file} lists over {MAX_MODULES:,} modules. Split the corpus.")
    if description.get("has_thinlto") not in (True, False, None):
        raise InputError(f'"has_thinlto" in {file} should be true or false, without quotes.')
    for name in names:
        if not isinstance(name, str) or not stays_inside(name):
            raise InputError(
                f"{file} names the module {name!r:.200}, which is not a path inside the "
                f"corpus. {_REBUILD}"
            )
    return {**description, "modules": list(dict.fromkeys(map(native, names)))}


def _old_description(file: Path) -> dict[str, Any]:
    """The old list has one name on each line. Only the modules' files show ThinLTO."""
    lines = read_text(file, "It should list one module on each line.", _MAX_LIST_BYTES).split("\n")
    names = [line.removeprefix("./") for line in lines if line.strip()]
    has_thinlto = bool(names) and os.path.isfile(f"{file.parent}/{native(names[0])}.thinlto.bc")
    return {"modules": names, "has_thinlto": has_thinlto}


def stays_inside(name: str) -> bool:
    """Whether a module's name is a relative path that does not leave the corpus."""
    if not name or name.startswith("/") or IN_NO_PATH.search(name):
        return False
    return ".." not in name or ".." not in PurePosixPath(name).parts


def _override(path: Path, description: dict[str, Any], toolchain: Clang) -> list[str]:
    flags = description.get("global_command_override")
    if not flags:
        return []
    where = f"global_command_override in {path / DESCRIPTION_FILE}"
    if not isinstance(flags, list) or not all(isinstance(flag, str) for flag in flags):
        raise InputError(f'{where} is not a list of flags. Write it like ["-Oz", "-fPIC"].')
    if "<UNSPECIFIED>" in flags:
        raise InputError(f'{where} is not filled in. List the flags to use, like ["-Oz", "-fPIC"].')
    try:
        return flags if flags[0] == "-cc1" else toolchain.cc1_arguments(flags)
    except ValueError as error:
        raise InputError(f"clang refuses {where}: {error}. Mend those flags.") from None
