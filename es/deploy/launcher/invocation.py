"""What a compiler's command line asks for. Links come through here too, so imports are few."""

# ruff: noqa: SIM905
import os

_SOURCE_SUFFIXES = frozenset(
    ".c .i .C .cc .CC .cp .cpp .CPP .cxx .CXX .c++ .C++ .ii .cppm .ccm .cxxm .c++m .m .mi .mm .M"
    " .mii .bc .ll".split()
)
_SOURCE_LANGUAGES = frozenset(
    "c c++ cpp-output c++-cpp-output c++-module objective-c objective-c++ objective-c-cpp-output"
    " objective-c++-cpp-output ir".split()
)
_OTHER_SUFFIXES = frozenset(".s .S .sx .asm .h .H .hh .hpp .hxx .cu .hip .cl".split())
_PREPROCESSING = frozenset("-E -M -MM --preprocess --dependencies --user-dependencies".split())
_NO_CODE = frozenset(
    "-### --version -version --help -help --help-hidden -dumpversion -dumpmachine -fsyntax-only"
    " --analyze --precompile -emit-ast -emit-pch -cc1as -disable-llvm-passes -disable-llvm-optzns"
    " -fdriver-only -ccc-print-phases -ccc-print-bindings".split()
)
_NO_LINK = frozenset("-c /c -S --compile --assemble -cc1".split())
# Only options whose value could pass for an input file or a flag need to be here.
_WITH_VALUE = frozenset(
    "-o --output -x --language -target -triple -arch -MF -MT -MQ -MJ -dependency-file -I -D -U -L"
    " -B -F -T -e -l -u -z -include --include -imacros -include-pch -isystem -iquote -idirafter"
    " -isysroot --sysroot -iprefix -iwithprefix -iwithprefixbefore -iframework -ivfsoverlay"
    " -cxx-isystem -internal-isystem -internal-externc-isystem -resource-dir -main-file-name"
    " -mllvm -Xclang -Xlinker -Xassembler -Xpreprocessor -Xanalyzer --param --config -dumpdir"
    " -working-directory -serialize-diagnostics --serialize-diagnostics -split-dwarf-file"
    " -split-dwarf-output -stack-usage-file -dwarf-debug-flags -record-command-line".split()
)
_MOST_NESTING = 20


class Invocation:
    """The arguments of clang's driver, or of `clang -cc1`, without the program's name."""

    def __init__(self, arguments: list[str]) -> None:
        self.flags: list[str] = []
        self.values: dict[str, str] = {}  # The last value of each option that takes one.
        self.sources: list[str] = []
        self._other_inputs = 0  # Those that clang reads itself, rather than hands to the linker.
        self._has_inputs = False
        self._read(expand_response_files(arguments))

    @property
    def preprocesses(self) -> bool:
        return not _PREPROCESSING.isdisjoint(self.flags)

    @property
    def is_one_compile(self) -> bool:
        """Whether exactly one C or C++ file becomes code. It may then be linked."""
        return len(self.sources) == 1 and not self._other_inputs and self.makes_code

    @property
    def links(self) -> bool:
        return self._has_inputs and self.makes_code and _NO_LINK.isdisjoint(self.flags)

    @property
    def uses_lto(self) -> bool:
        chosen = [flag for flag in self.flags if flag.partition("=")[0] in ("-flto", "-fno-lto")]
        return bool(chosen) and chosen[-1] != "-fno-lto"

    @property
    def output(self) -> str | None:
        return self.values.get("-o") or self.values.get("--output")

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
        words = iter(arguments)
        for word in words:
            if word == "--":
                for name in words:
                    self._add_input(name)
            elif word in _WITH_VALUE:
                self.values[word] = value = next(words, "")
                if word == "-Xclang" and value in _NO_CODE:
                    self.flags.append(value)
            elif word.startswith("-") and word != "-":
                self._add_flag(word)
            else:
                self._add_input(word)

    def _add_flag(self, word: str) -> None:
        self.flags.append(word)
        if word.startswith(("-Wp,-MD,", "-Wp,-MMD,")):
            self.values["-dependency-file"] = word.split(",")[2]
        elif word.startswith("--"):
            name, _, value = word.partition("=")
            self.values[name] = value
        elif word.startswith("-MF"):
            self.values["-MF"] = word[3:]
        elif word.startswith(("-x", "-o")) and not word.startswith(("-obj", "-opt-")):
            self.values[word[:2]] = word[2:]

    def _add_input(self, name: str) -> None:
        self._has_inputs = True
        language = self.values.get("-x") or self.values.get("--language") or "none"
        suffix = os.path.splitext(name)[1]
        if name == "-":
            self._other_inputs += 1
        elif language == "none":
            if suffix in _SOURCE_SUFFIXES:
                self.sources.append(name)
            self._other_inputs += suffix in _OTHER_SUFFIXES
        elif os.path.isfile(name):
            if language in _SOURCE_LANGUAGES:
                self.sources.append(name)
            else:
                self._other_inputs += 1


def expand_response_files(arguments: list[str], open_files: tuple[str, ...] = ()) -> list[str]:
    """Replaces each @FILE by its words. One that cannot be read is left for clang to report."""
    expanded = []
    for word in arguments:
        path = word[1:]
        readable = word.startswith("@") and os.path.isfile(path) and os.access(path, os.R_OK)
        if readable and path not in open_files and len(open_files) < _MOST_NESTING:
            with open(path, "rb") as file:
                words = split_words(_decoded(file.read()))
            expanded += expand_response_files(words, (*open_files, path))
        else:
            expanded.append(word)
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


def _decoded(data: bytes) -> str:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.decode("utf-16", errors="replace")
    return os.fsdecode(data.removeprefix(b"\xef\xbb\xbf"))
