"""Gin files and bindings as a list of plain values.

Only gin's parser is used. Its registry is not: that is global, and it runs `import` lines.
"""

import io
import re
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from gin import config_parser

from es.errors import InputError
from es.files import read_text

MAX_FILE_BYTES = 1 << 20
MAX_FILES = 100
BUNDLED = Path(str(resources.files("es.configs")))

# ml-compiler-opt's files include this one, which sets up its PPO trainer and may be absent.
_UPSTREAM_COMMON = "compiler_opt/rl/inlining/gin_configs/common.gin"


@dataclass(frozen=True)
class Reference:
    """`@name` or `@name()`, without the modules before it. It is only compared with known names."""

    name: str

    def __repr__(self) -> str:
        return f"@{self.name}"


@dataclass(frozen=True)
class Macro:
    """`%name`: a macro, or a constant such as `%blackbox_optimizers.Algorithm.MONTE_CARLO`."""

    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


@dataclass(frozen=True)
class Binding:
    """One assignment, with the file and line that messages about it name."""

    name: str  # `Configurable.parameter` as it was written, or a macro's name.
    value: Any
    where: str


@dataclass
class Statements:
    """All that some gin files and bindings say, in their order."""

    bindings: list[Binding] = field(default_factory=list)
    macros: dict[str, Binding] = field(default_factory=dict)
    macros_used: set[str] = field(default_factory=set)
    imports: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # Likely mistakes.
    ignored: dict[str, str] = field(default_factory=dict)  # What is harmless, with the reason.

    @property
    def are_for_ml_compiler_opt(self) -> bool:
        """Whether the statements were written for ml-compiler-opt."""
        return any(module.split(".")[0] == "compiler_opt" for module in self.imports)


def read_statements(
    files: Sequence[str], bindings: Sequence[str], origin: str = "--gin_bindings"
) -> Statements:
    """The files in order, then the bindings. `origin` names the bindings in messages."""
    reader = _Reader()
    for listed in files:
        for name in [listed] if _locate(listed, [Path()]) else listed.split(","):
            if name.strip():
                reader.read_file(name.strip(), "--gin_files", ())
    for binding in bindings:
        reader.read(binding.strip(), origin, ())
    return reader.statements


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.gin"))


class _Reader(config_parser.ParserDelegate):
    def __init__(self) -> None:
        self.statements = Statements()
        self._files_read = 0

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name.split(".")[-1])

    def macro(self, macro_name: str) -> Macro:
        self.statements.macros_used.add(macro_name)
        return Macro(macro_name)

    def read_file(self, name: str, where: str, including: tuple[Path, ...]) -> None:
        # An include is relative to its file, to the current folder, or to a checkout's root.
        above = list(including[-1].resolve().parents) if including else []
        roots = above[1:] if name.startswith("compiler_opt/") else []
        path = _locate(name, [*above[:1], Path(), *roots])
        if path is None and name == _UPSTREAM_COMMON:
            return
        if path is None:
            raise InputError(
                f"{where}: there is no gin file {name}. Give a file's path, or one of the "
                f"bundled names: {', '.join(bundled_names())}."
            )
        if path.resolve() in [each.resolve() for each in including]:
            raise InputError(f"{where}: {name} includes itself. Remove that include.")
        self._files_read += 1
        if self._files_read > MAX_FILES:
            raise InputError(f"{where}: over {MAX_FILES} gin files are included. Merge some.")
        text = read_text(path, "Name a gin file.", MAX_FILE_BYTES)
        if not text.strip():
            self.statements.notices.append(f"{path} is empty, so it sets nothing.")
        self.read(text, str(path), (*including, path))

    def read(self, text: str, source: str, including: tuple[Path, ...]) -> None:
        for statement, where in list(self._parse(text, source, bool(including))):
            if isinstance(statement, config_parser.IncludeStatement):
                self.read_file(statement.filename, where, including)
            elif isinstance(statement, config_parser.ImportStatement):
                self.statements.imports.append(statement.module)
            elif isinstance(statement, config_parser.BindingStatement):
                self._bind(statement, where)

    def _bind(self, statement: config_parser.BindingStatement, where: str) -> None:
        scope, selector, parameter, value, _ = statement
        name = f"{scope}/{selector}" if scope else selector
        if not parameter:
            self.statements.macros[name] = Binding(name, value, where)
        elif scope:
            raise InputError(f"{where}: scopes are not used here. Remove '{scope}/'.")
        else:
            self.statements.bindings.append(Binding(f"{name}.{parameter}", value, where))

    def _parse(self, text: str, source: str, is_file: bool) -> Iterator[tuple[Any, str]]:
        lines = text.split("\n")

        def place(line: int) -> str:
            return f"{source}, line {line}" if is_file else source

        line, stream = 0, io.StringIO(text + "\n")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About a backslash in a Windows path.
                for statement in config_parser.ConfigParser(stream, self):
                    line = statement.location.line_num
                    yield statement, place(line)
        except SyntaxError as error:
            line = min(error.lineno or line + 1, len(lines))
            raise _unreadable(place(line), lines[line - 1]) from None
        except (tokenize.TokenError, ValueError, TypeError, RecursionError, MemoryError):
            # These carry no position. The statement after the last good one is at fault.
            starts = (n for n in range(line, len(lines)) if re.match(r"\s*\w", lines[n]))
            line = next(starts, len(lines) - 1) + 1
            raise _unreadable(place(line), lines[line - 1]) from None


def _unreadable(where: str, line: str) -> InputError:
    fix = "Write Name.parameter = value, with a Python literal as the value and text in quotes."
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        fix = "Replace the curly quotes with straight ones."
    elif not line.expandtabs().isprintable():
        fix = "Replace the invisible characters shown with plain spaces."
    elif re.search(r"=\s*(true|false|TRUE|FALSE|none|null)\b", line):
        fix = "Gin spells these True, False and None."
    elif re.search(r"=\s*\d+,\d+\s*(#|$)", line):
        fix = "Write a number with a decimal point and no comma, or a list in brackets."
    return InputError(f"{where}: cannot read {line.strip()[:120]!r}. {fix}")


def _locate(name: str, folders: Sequence[Path]) -> Path | None:
    try:
        path = Path(name).expanduser()
        candidates = [folder / path for folder in folders]
        if path.parent in (Path(), Path("configs")):
            candidates.append(BUNDLED / f"{path.name.removesuffix('.gin')}.gin")
        return next((each for each in candidates if each.exists() and not each.is_dir()), None)
    except (OSError, RuntimeError, ValueError):
        return None
