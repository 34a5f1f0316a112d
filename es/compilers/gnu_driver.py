"""Reading a compiler's command line and its response files, as clang reads them.

Every command that goes through es_cc comes here, so this imports next to nothing.
"""

# ruff: noqa: SIM905
import os
import re

from es.errors import InputError
from es.tool_names import CACHES, CLANG, tool_name

MAX_RESPONSE_DEPTH, MAX_RESPONSE_FILES, MAX_RESPONSE_BYTES = 16, 1_000, 16 << 20
MAX_WORDS = 200_000

SUFFIXES = {
    "code": ".c .i .C .cc .CC .cp .cpp .CPP .cxx .CXX .c++ .C++ .ii .m .mi .mm .M .mii"
    " .cppm .ccm .cxxm .c++m",
    "ir": ".bc .ll",
    "assembly": ".s .S .sx .asm",
    "header": ".h .H .hh .hpp .hxx .h++",
    "gpu": ".cu .hip .cl",
}
OBJECT_SUFFIXES = (".o", ".obj")
_SOURCE_KINDS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes.split()}
_SOURCE_LANGUAGES = frozenset(
    "c c++ cpp-output c++-cpp-output c++-module objective-c objective-c++ objective-c-cpp-output"
    " objective-c++-cpp-output ir".split()
)
_PREPROCESSING = frozenset("-E -M -MM --preprocess --dependencies --user-dependencies".split())
_NO_CODE = frozenset(
    "-### --version -version --help -help --help-hidden -dumpversion -dumpmachine -fsyntax-only"
    " --analyze --precompile -emit-ast -emit-pch -cc1as -disable-llvm-passes -disable-llvm-optzns"
    " -fdriver-only -ccc-print-phases -ccc-print-bindings".split()
)
_NO_LINK = frozenset("-c /c -S --compile --assemble -cc1".split())
# Only options whose value could pass for an input file or a flag need to be here.
WITH_VALUE = frozenset(
    "-o --output -x --language -target -triple -arch -MF -MT -MQ -MJ -dependency-file -I -D -U -L"
    " -B -F -T -e -l -u -z -include --include -imacros -include-pch -isystem -iquote -idirafter"
    " -isysroot --sysroot -iprefix -iwithprefix -iwithprefixbefore -iframework -ivfsoverlay"
    " -cxx-isystem -internal-isystem -internal-externc-isystem -resource-dir -main-file-name"
    " -mllvm -Xclang -Xlinker -Xassembler -Xpreprocessor -Xanalyzer --param --config -dumpdir"
    " -working-directory -serialize-diagnostics --serialize-diagnostics -split-dwarf-file"
    " -split-dwarf-output -stack-usage-file -dwarf-debug-flags -record-command-line".split()
)


class Invocation:
    """The arguments of clang's driver, or of `clang -cc1`, without the program's name."""

    def __init__(self, arguments: list[str], directory: str = "") -> None:
        self._directory = directory  # Where the command runs, if not here.
        self.flags: list[str] = []
        self.values: dict[str, str] = {}  # The last value of each option that takes one.
        self.sources: list[str] = []
        self.other_sources: list[str] = []  # Assembly, headers and the like.
        self.languages: dict[int, str] = {}  # Each source's `-x`, by its place in `words`.
        self._has_inputs = False
        self.words = expand_response_files(arguments, directory)
        self.output = output_of(self.words)
        self._read(self.words)

    @property
    def preprocesses(self) -> bool:
        return not _PREPROCESSING.isdisjoint(self.flags)

    @property
    def is_one_compile(self) -> bool:
        """Whether exactly one C or C++ file becomes code. It may then be linked."""
        return len(self.sources) == 1 and not self.other_sources and self.makes_code

    @property
    def links(self) -> bool:
        return self._has_inputs and self.makes_code and _NO_LINK.isdisjoint(self.flags)

    @property
    def uses_lto(self) -> bool:
        chosen = [flag for flag in self.flags if flag.partition("=")[0] in ("-flto", "-fno-lto")]
        return bool(chosen) and chosen[-1] != "-fno-lto"

    @property
    def target(self) -> str | None:
        given = map(self.values.get, ("-triple", "-arch", "--target", "-target"))
        return next(filter(None, given), None)

    @property
    def depfile(self) -> str | None:
        """The file of Make rules that the compile writes, if any."""
        if named := self.values.get("-dependency-file"):
            return named
        if "-MD" not in self.flags and "-MMD" not in self.flags:
            return None
        stem = os.path.splitext(self.output or os.path.basename(self.sources[0]))[0]
        return self.values.get("-MF", f"{stem}.d")

    @property
    def makes_code(self) -> bool:
        asks = any(flag.startswith(("-print-", "--print-")) for flag in self.flags)
        return not (asks or self.preprocesses) and _NO_CODE.isdisjoint(self.flags)

    def _read(self, arguments: list[str]) -> None:
        words = enumerate(arguments)
        for at, word in words:
            if word == "--":
                for place, name in words:
                    self._add_input(place, name)
            elif word in WITH_VALUE:
                self.values[word] = value = next(words, (0, ""))[1]
                if word == "-Xclang" and value in _NO_CODE:
                    self.flags.append(value)
            elif word.startswith("-") and word != "-":
                self._add_flag(word)
            else:
                self._add_input(at, word)

    def _add_flag(self, word: str) -> None:
        self.flags.append(word)
        if word.startswith(("-Wp,-MD,", "-Wp,-MMD,")):
            self.values["-dependency-file"] = word.split(",")[2]
        elif word.startswith("--"):
            name, _, value = word.partition("=")
            self.values[name] = value
        elif word.startswith("-MF"):
            self.values["-MF"] = word[3:]
        elif word.startswith("-x"):
            self.values["-x"] = word[2:]

    def _add_input(self, at: int, name: str) -> None:
        self._has_inputs = True
        language = self.values.get("-x") or self.values.get("--language") or "none"
        if name == "-":
            self.other_sources.append(name)
        elif language == "none" and (kind := source_kind(name)):
            (self.sources if kind in ("code", "ir") else self.other_sources).append(name)
        elif language != "none" and os.path.isfile(os.path.join(self._directory, name)):
            (self.sources if language in _SOURCE_LANGUAGES else self.other_sources).append(name)
        else:
            return
        self.languages[at] = language


class Command:
    """A compiler's command line, after any cache or distributor in front of the compiler."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.wrappers: list[str] = []
        self.variables: dict[str, str] = {}  # Set by `env` or `cmake -E env` in the chain.
        at = 0
        while at + 1 < len(words):
            name = os.path.basename(words[at])
            variable, assigned, value = words[at].partition("=")
            # A script such as ccache-clang is a compiler, and is followed by flags or sources.
            renamed = name.startswith("ccache") and tool_name(words[at + 1]) in CLANG
            if tool_name(name) in (*CACHES, "icerun") or renamed:
                self.wrappers.append(words[at])
            elif name == "cmake" and words[at + 1 : at + 3] == ["-E", "env"]:
                at += 1
            elif at and assigned and variable.isidentifier():
                self.variables[variable] = value
            elif name != "env":
                break
            at += 1
        self.compiler, self.arguments = words[at], words[at + 1 :]
        self.invocation = Invocation(self.arguments)

    def with_flags(self, flags: list[str]) -> list[str]:
        """The compiler's own command. Flags go first, where neither `--` nor `-x` affects them."""
        lead = 1 if self.arguments[:1] == ["-cc1"] else 0
        return [self.compiler, *self.arguments[:lead], *flags, *self.arguments[lead:]]

    def ending_with(self, flags: list[str]) -> "Command":
        """The same command with more flags, which come last but for the inputs after a `--`."""
        end = self.arguments.index("--") if "--" in self.arguments else len(self.arguments)
        at = len(self.words) - len(self.arguments) + end
        return Command([*self.words[:at], *flags, *self.words[at:]])


def source_kind(path: str) -> str | None:
    """What a file holds, by its name: "code", "ir", "assembly", "header", "gpu", or None."""
    return _SOURCE_KINDS.get(os.path.splitext(path)[1])


def output_of(arguments: list[str]) -> str:
    """What `-o` names, or nothing. It looks from the end, since commands can be very long."""
    for at in reversed(range(len(arguments))):
        word = arguments[at]
        if not word.startswith(("-o", "--output")):
            continue
        # A linker's -x takes no value, and no language starts with a dash.
        if not at or arguments[at - 1] not in WITH_VALUE or arguments[at - 1] == "-x":
            if word in ("-o", "--output"):
                return "".join(arguments[at + 1 : at + 2])
            if not word.startswith(("-obj", "-opt-", "--output-")):
                return word.removeprefix("-o").removeprefix("--output=")
    return ""


def expand_response_files(
    arguments: list[str], directory: str = "", strict: bool = False
) -> list[str]:
    """Replaces each @FILE by its words. As in clang, every path starts at `directory`.

    A file that cannot be read, or is past a limit, is left for clang to report. If `strict`, it
    raises InputError.
    """
    expanded: list[str] = []
    opened: list[str] = []

    def add(words: list[str], nesting: tuple[str, ...]) -> None:
        for word in words:
            if not word.startswith("@") or word.startswith(("@rpath", "@loader_", "@executable_")):
                expanded.append(word)
                continue
            path = os.path.join(directory, word[1:])
            opened.append(path)
            try:
                if (
                    len(nesting) == MAX_RESPONSE_DEPTH
                    or len(opened) > MAX_RESPONSE_FILES
                    or path in nesting
                ):
                    raise InputError(
                        f"its response files nest over {MAX_RESPONSE_DEPTH} deep, or number over "
                        f"{MAX_RESPONSE_FILES:,}"
                    )
                add(_response_file(path, strict), (*nesting, path))
            except InputError:
                if strict:
                    raise
                expanded.append(word)
            if strict and len(expanded) > MAX_WORDS:
                raise InputError(f"its command has over {MAX_WORDS:,} words")

    add(arguments, ())
    return expanded


def split_words(text: str) -> list[str]:
    """Splits as clang does. Unlike in a shell, a backslash escapes within single quotes too."""
    if text.isascii() and not any(special in text for special in "\\\"'"):
        return text.split()
    words, word, quote = [], "", ""
    characters = iter(text)
    for character in characters:
        if character == "\\":
            word += next(characters, "\\")
        elif quote and character == quote:
            quote = ""
        elif not quote and character in "\"'":
            quote = character
        elif quote or character not in " \t\r\n":
            word += character
        else:
            words.append(word)
            word = ""
    return [word for word in [*words, word] if word]


def _response_file(path: str, limited: bool) -> list[str]:
    # A pipe is left unread, since the compiler could not read it again.
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise InputError(f"Cannot read {path}.", "Run the build first.")
    if limited and os.path.getsize(path) > MAX_RESPONSE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_RESPONSE_BYTES >> 20} MiB.")
    with open(path, "rb") as file:
        data = file.read()
    # Clang takes UTF-16 with a byte-order mark, and otherwise the bytes as they are.
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode("utf-16", errors="replace").encode()
    return split_words(os.fsdecode(data.removeprefix(b"\xef\xbb\xbf")))


def printed_jobs(text: str) -> list[list[str]]:
    """The commands that `clang -###` prints."""
    word = r'"((?:[^"\\]|\\.)*+)"'
    return [
        [re.sub(r"\\(.)", r"\1", quoted) for quoted in re.findall(word, line[0])]
        for line in re.finditer(rf"^(?: {word})+$", text, re.MULTILINE)
    ]
