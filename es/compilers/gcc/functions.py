"""What a module's functions are and do, from gcc's first view of them, before any inlining."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from es.compilers.assembly import frames_seen_by_assembly, names_frame_register
from es.compilers.facts import (
    ONE_OR_MORE,
    RETURNS_TWICE,
    CallShape,
    Definition,
    Linkage,
    PointerUse,
    Rounding,
    Signature,
)
from es.compilers.gcc.dumps import GraphNode, symbol_name, symbols

_HEADER = re.compile(r"^;; Function (.*) \((\S+), funcdef_no=.*\n", re.MULTILINE)
_ATTRIBUTES = re.compile(r"^__attribute__\(\((.*)\)\)$", re.MULTILINE)
# A function with any other attribute keeps the options of its file, and is inlined as gcc likes.
_KNOWN_ATTRIBUTES = """
    access aligned alloc_align alloc_size artificial cold const deprecated externally_visible format
    format_arg gnu_inline hot leaf malloc no_instrument_function nodiscard nonnull noreturn nothrow
    pure returns_nonnull sentinel unused used visibility warn_unused_result
"""
_KNOWN_BUT_NOT_INLINED = frozenset({"noinline", "noclone", "noipa", "no_icf", "weak"})
# Any other attribute, such as `naked` or `no_stack_protector`, also acts on what is inlined there.
_OF_THE_FUNCTION_ALONE = _KNOWN_BUT_NOT_INLINED | {
    *("always_inline", "constructor", "destructor", "flatten", "interrupt", "isr", "retain"),
    *("long_call", "section", "error", "warning", "returns_twice", "warn_unused"),
    *("abi_tag", "maybe_unused", "fd_arg", "null_terminated_string_arg"),
}
# The dump does not escape the quotes within the text.
_ASSEMBLY = re.compile(r'^  __asm__[\w ]*\("((?s:.*?))"((?: :.*)?\);)$', re.MULTILINE)
_FRAME_BUILTIN = re.compile(
    r"\b(?:__builtin_(?:(return_address)|frame_address|dwarf_cfa|unwind_init|stack_address)"
    r"|backtrace|_Unwind_Backtrace) \((\d*)"
)
_RETURNS_TWICE = re.compile(r"\b(?:__builtin_setjmp\w*|_{0,2}(?:sig)?setjmp|getcontext|vfork) \(")
# `always_inline` overrules gcc on alloca, whose memory then piles up in a caller's loop.
_NEVER_INLINED = re.compile(
    r"\b__builtin_(?:va_start|va_end|alloca|apply|next_arg|longjmp)|\balloca \(|goto [\w.]+;"
)
# A variable that lives in a named register, which may be the stack pointer or the return address.
_REGISTER_VARIABLE = re.compile(r"^  register .* __asm__ \(\*?%?(\w+)\)", re.MULTILINE)
_GLOBAL_REGISTER = re.compile(r"[ (]\*%?([a-z]+\d*)[ ;,)]")  # A pointer would have a suffix.
# These stay the same call when they lose sight of the size of their buffer.
_FORTIFIED_PRINT = r"(?:__builtin_)?__v?sn?printf_chk"
# gcc evaluates these itself where their operands are known, and may not round as the target does.
_EVALUATED = re.compile(
    r"\b(?:__builtin_)?(?:a?(?:sin|cos|tan)h?|atan2|exp(?:2|10|m1)?|log(?:2|10|1p)?|powi?|cbrt|erf)"
    r"[fl]? \("
)
_FLOAT = r"\b(?:float|double|_Float\d+x?|__fp16|__float128|__Float\d+x\d+_t)\b"
_TYPE_NAME = re.compile(
    r"\btypedef\b([^;(){}]*?)\b(\w+)\s*(?:__attribute__.*)?;|\busing\s+(\w+)\s*=([\w\s:]*);"
)
_INTEGER = re.compile(r"\b(?:int|char|short|long|unsigned|signed|sizetype|\w*(?:size|int\d*)_t)\b")
_ARITHMETIC = re.compile(r"^  (\S+) = \S+ ([-+*/]) \S+;$", re.MULTILINE)
_VARIABLE = re.compile(r"([\w :<>()*]+?) ([\w.]+)(?=[,;)])")
_UNSAFE_MATH = ("__ASSOCIATIVE_MATH__ 1", "__RECIPROCAL_MATH__ 1", "__FLT_EVAL_METHOD__ 2")
_COMPILER_SECTION = re.compile(r"\.text(?:\.(?:startup|exit|hot|unlikely))?")
_BARE_CALL = re.compile(r" (\S+) \(\);")
_CALL = re.compile(r"^  (?:\S+ = )?(\w+) \((.*)\);$", re.MULTILINE)
# Types are not read. It is enough to tell a handler, which takes nothing, from other functions.
_ANY, _BARE, _WITH_ARGUMENTS = (Signature(None, count) for count in (None, 0, ONE_OR_MORE))


@dataclass(frozen=True)
class Function:
    """The facts of one function. Those that a module only declares have none but the first two."""

    name: str
    linkage: int
    named: list[str]
    statements: int = 0
    section: str = ""
    takes_decisions: bool = False
    takes_attributes: bool = False
    calls_through_pointer: bool = False
    calls_pointer_bare: bool = False  # One of those calls has no arguments.
    has_parameters: bool = True
    is_interrupt_handler: bool = False
    frames_seen: int | None = None
    names_frame_register: bool = False
    calls_evaluated: bool = False
    operators: str = ""  # Those that it applies to floating-point numbers.
    # For each callee: its calls, their arguments, and how many of those are constants.
    calls: Mapping[str, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class GccFunctions:
    """A module's functions. It is both its `Functions` and its `ModuleContents`."""

    by_name: Mapping[str, Function]
    taken: frozenset[str]  # All that the module names other than in a call.
    loose_operators: str  # Those whose results its flags let depend on the code around them.
    relies_on_inlining: frozenset[str]  # Phrases for the code that only today's inlining suits.
    libcxx_tag = ""

    def __hash__(self) -> int:
        return id(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "GccFunctions":
        listed = {each["name"]: Function(**each) for each in stored["functions"]}
        taken, causes = frozenset(stored["taken"]), frozenset(stored["relies_on_inlining"])
        return cls(listed, taken, stored["loose_operators"], causes)

    def to_json(self) -> dict[str, Any]:
        return {
            "functions": list(map(asdict, self.by_name.values())),
            "taken": sorted(self.taken),
            "loose_operators": self.loose_operators,
            "relies_on_inlining": sorted(self.relies_on_inlining),
        }

    @property
    def functions(self) -> frozenset[str]:
        return frozenset(each.name for each in self._defined)

    @property
    def in_named_sections(self) -> frozenset[str]:
        return frozenset(each.name for each in self._defined if each.section)

    @property
    def _defined(self) -> Iterator[Function]:
        return (each for each in self.by_name.values() if each.linkage != Linkage.DECLARED)

    def definitions(self) -> list[Definition]:
        return [
            Definition(
                f.name, Linkage(f.linkage), f.takes_decisions, f.takes_attributes, f.statements
            )
            for f in self.by_name.values()
        ]

    def named_by_functions(self) -> dict[str, set[str]]:
        return {each.name: set(each.named) for each in self._defined}

    def frame_readers(self) -> dict[str, int]:
        return {f.name: f.frames_seen for f in self._defined if f.frames_seen is not None}

    def pointer_use(self) -> PointerUse:
        signatures = {
            f.name: _ANY if f.has_parameters else _BARE
            for f in self._defined
            if f.statements  # A weak alias gives way to the function that has the code.
        }
        calls = {
            f.name: {_WITH_ARGUMENTS, *[_BARE] * f.calls_pointer_bare}
            for f in self._defined
            if f.calls_through_pointer
        }
        return PointerUse(self.taken, signatures, calls)

    def call_shapes(self) -> dict[str, CallShape]:
        found = defaultdict(list)
        for caller in self._defined:
            for callee, counts in caller.calls.items():
                found[callee].append(counts)
        return {name: CallShape(*map(sum, zip(*own, strict=True))) for name, own in found.items()}

    def interrupt_handlers(self) -> list[str]:
        return [each.name for each in self._defined if each.is_interrupt_handler]

    def rounding_functions(self) -> dict[str, Rounding]:
        return {
            each.name: Rounding.LOOSE if is_loose else Rounding.FUSED
            for each in self._defined
            if (is_loose := bool({*each.operators} & {*self.loose_operators}))
            or each.calls_evaluated
        }

    def assembly_uses_frame_register(self) -> bool:
        return any(each.names_frame_register for each in self._defined)


def read_functions(
    symbol_dump: str, code_dump: str, text: str, macros: Collection[str], is_redeclarable: bool
) -> GccFunctions:
    """The dumps are those of -fdump-ipa-cgraph and -fdump-tree-ssa, for the preprocessed `text`."""
    pieces, float_types = _HEADER.split(code_dump)[1:], _float_types(text)
    bodies = {
        symbol_name(pieces[at + 1]): (pieces[at], pieces[at + 2]) for at in range(0, len(pieces), 3)
    }
    listed = list(symbols(symbol_dump))
    defined = {macro.partition(" ")[0] for macro in macros}
    found, is_shared = {}, "__PIC__" in defined and "__PIE__" not in defined
    for symbol in listed:
        if "function" in symbol.kind and not symbol.name.startswith("__builtin_"):
            identifier, body = bodies.get(symbol.name, ("", ""))
            can_name = is_redeclarable and identifier == symbol.name and identifier.isidentifier()
            found[symbol.name] = _function(symbol, body, can_name, float_types)
            if is_shared and _is_interposable(symbol):  # gcc refuses to inline it.
                found[symbol.name] = replace(found[symbol.name], takes_decisions=False)
    fuses = any(macro.startswith("__FP_FAST_FMA") for macro in macros)
    loose = "+-*/" if any(macro in macros for macro in _UNSAFE_MATH) else "*" * fuses
    causes = set()
    for cause, names in _relying_on_inlining(listed, {n: body for n, (_, body) in bodies.items()}):
        causes.add(cause)
        for name in names & found.keys():
            found[name] = replace(found[name], takes_decisions=False, takes_attributes=False)
    taken = frozenset(name for each in listed for name in each.references)
    taken |= {each.name for each in listed if "force_output" in each.visibility}  # For assembly.
    return GccFunctions(found, taken, loose, frozenset(causes))


def _relying_on_inlining(
    listed: Iterable[GraphNode], bodies: Mapping[str, str]
) -> Iterator[tuple[str, set[str]]]:
    """Functions that are right, or hardened, only as gcc inlines them, in groups by cause."""
    callees = {s.name: {n for n, _ in s.calls} & bodies.keys() for s in listed if s.name in bodies}
    callers: dict[str, set[str]] = {name: set() for name in callees}
    for name, own in callees.items():
        for callee in own:
            callers[callee].add(name)
    forced = {name for name in callees if "always_inline" in _attributes(bodies[name])}
    printers = {name for name in forced if re.search(_FORTIFIED_PRINT, bodies[name])}
    for name, own in callees.items():
        body = bodies[name]
        causes = [f"the attribute {each}" for each in _attributes(body) - _OF_THE_FUNCTION_ALONE]
        # A call would overwrite the registers that hold the operands of the assembly.
        causes += ["a call beside register variables"] * bool(_REGISTER_VARIABLE.search(body))
        if causes and (below := _reached(own, callees)) - forced:
            yield from ((cause, {name, *below}) for cause in causes)
        # Only inlining shows the size of a buffer that a caller hands in.
        if name not in printers and callers[name] and _prints_through_pointer(body, own & printers):
            yield "a fortified sprintf into a caller's buffer", _reached({name}, callers)


def _prints_through_pointer(body: str, printers: Collection[str]) -> bool:
    """glibc wraps the built-in in one of the `printers`, and newlib in a macro."""
    names = "|".join([_FORTIFIED_PRINT, *map(re.escape, printers)])
    return bool(re.search(rf" \*?(?:{names}) \([^&]", body))


def _reached(start: set[str], edges: Mapping[str, set[str]]) -> set[str]:
    found, waiting = set(), start
    while waiting:
        found |= waiting
        waiting = {onward for name in waiting for onward in edges[name]} - found
    return found


def _attributes(body: str) -> set[str]:
    """Those that are not known to be harmless."""
    listing = re.sub(r'"[^"]*"|\([^()]*\)', "", " ".join(_ATTRIBUTES.findall(body)))
    names = {name.strip("_") for name in re.findall(r"\w+", listing)}
    return names.difference(_KNOWN_ATTRIBUTES.split())


def _function(symbol: GraphNode, body: str, can_name: bool, float_types: str) -> Function:
    named, linkage = [*symbol.references, *(name for name, _ in symbol.calls)], _linkage(symbol)
    if linkage is Linkage.DECLARED:
        return Function(symbol.name, linkage, [])
    attributes, code = _attributes(body), body.partition("<bb ")[2]
    assembly = [(text.encode(), rest.encode()) for text, rest in _ASSEMBLY.findall(body)]
    registers = [*_REGISTER_VARIABLE.findall(body), *_GLOBAL_REGISTER.findall(code)]
    assembly += [(name.encode(), b"") for name in registers]
    depths = list(_frames_seen(body, assembly))
    direct = {name for name, _ in symbol.calls}
    section = next((each[8:] for each in symbol.visibility if each.startswith("section:")), "")
    # A redeclaration would give a function that is only there to be inlined a body of its own.
    is_ordinary = can_name and linkage >= Linkage.LOCAL and not depths
    return Function(
        symbol.name,
        linkage,
        named,
        statements=code.count(";\n"),
        section="" if _COMPILER_SECTION.fullmatch(section) else section,
        takes_decisions=is_ordinary
        and not (attributes or "weak" in symbol.visibility)
        and not (symbol.name in named or _NEVER_INLINED.search(body)),
        takes_attributes=is_ordinary and attributes <= _KNOWN_BUT_NOT_INLINED,
        calls_through_pointer=symbol.calls_through_pointer,
        calls_pointer_bare=not direct.issuperset(_BARE_CALL.findall(code)),
        has_parameters=" ()\n{" not in body,
        is_interrupt_handler=bool(attributes & {"interrupt", "isr", "signal"}),
        frames_seen=max(depths, default=None),
        names_frame_register=any(names_frame_register(*each) for each in assembly),
        calls_evaluated=bool(_EVALUATED.search(body)),
        operators=_float_operators(body, float_types),
        calls=_calls(code, direct),
    )


def _calls(code: str, callees: Collection[str]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for callee, listed in _CALL.findall(code):
        if callee in callees:
            found[callee].append(re.findall(r'"(?:[^"\\]|\\.)*"|[^,\s][^,]*', listed))
    return {
        callee: [len(own), len(every), sum(each[0] in '-&"0123456789' for each in every)]
        for callee, own in found.items()
        for every in [[argument for call in own for argument in call]]
    }


def _is_interposable(symbol: GraphNode) -> bool:
    is_hidden = any(each.startswith("visibility:") for each in symbol.visibility)
    return {"public", "semantic_interposition"} <= symbol.visibility and not is_hidden


def _linkage(symbol: GraphNode) -> Linkage:
    if "definition" not in symbol.kind:
        return Linkage.DECLARED
    if "external" in symbol.visibility:
        return Linkage.AVAILABLE_EXTERNALLY
    if "public" not in symbol.visibility:
        return Linkage.LOCAL
    return Linkage.INLINE if "comdat" in symbol.visibility else Linkage.EXTERNAL


def _frames_seen(body: str, assembly: list[tuple[bytes, bytes]]) -> Iterator[int]:
    yield from (bool(caller) + int(depth or 0) for caller, depth in _FRAME_BUILTIN.findall(body))
    yield from [RETURNS_TWICE] if _RETURNS_TWICE.search(body) else []
    for text, _ in assembly:
        yield from frames_seen_by_assembly(re.sub(rb"\\[nt]", b" ", text))


def _float_types(text: str) -> str:
    """A pattern for the floating-point types, with the names that typedefs give them."""
    pattern = _FLOAT
    for kind, name, alias, aliased in _TYPE_NAME.findall(text):
        kind, name = kind or aliased, name or alias
        if re.search(pattern, kind):
            pattern += rf"|\b{name}\b"
    return pattern


def _float_operators(body: str, float_types: str) -> str:
    """In a function that has any such number, a variable of an unknown type counts as one."""
    if not re.search(rf"{float_types}|\de[-+]\d", body):
        return ""
    types = {name: kind for kind, name in _VARIABLE.findall(body.partition("<bb ")[0])}
    found = set()
    for result, operator in _ARITHMETIC.findall(body):
        kind = types.get(result) or types.get(result.rpartition("_")[0], "")
        if "*" not in kind and (re.search(float_types, kind) or not _INTEGER.search(kind)):
            found.add(operator)
    return "".join(sorted(found))
