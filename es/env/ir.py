"""Reading the functions of textual IR as blocks of instructions. No library reads every release."""

import re
import zlib
from typing import NamedTuple

CASTS = frozenset(
    {
        *("trunc", "zext", "sext", "fptoui", "fptosi", "uitofp", "sitofp", "fptrunc", "fpext"),
        *("ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"),
    }
)
BINARY = frozenset(
    {
        *("add", "fadd", "sub", "fsub", "mul", "fmul", "udiv", "sdiv", "fdiv", "urem", "srem"),
        *("frem", "shl", "lshr", "ashr", "and", "or", "xor"),
    }
)
CALLS = frozenset({"call", "invoke", "callbr"})
NAME = r"[\w.$-]+"

_QUOTED = re.compile(r'"[^"]*"')
_IGNORED = re.compile(r" *;[^\n]*|\n +#dbg_[^\n]*|, ![\w.-]+ !\d+")
_CONTINUATION = re.compile(r"\n(?:   +|  (?=\]))")
_LINE = re.compile(
    rf"^(?:({NAME}):|  (?:(%{NAME}) = )?((?:must)?tail )?(?:notail )?([a-z_]+) ?(.*))", re.MULTILINE
)
_INNERMOST = re.compile(r"[(\[{<][^][(){}<>]*[)\]}>]")
_TARGET = re.compile(rf"label %({NAME})")
_AFTER_ARGUMENTS = re.compile(r" \[ (\w+\(.*) \]| to label .*")
_INCOMING = re.compile(rf"\[ (.*?), %{NAME} \](?=, \[|$)")
_TYPED_INTEGER = re.compile(
    r"(?<![\w%@.$-])(?<!metadata )i(\d+) (?:[a-z_~]+ )*(-?\d+|true|false)(?![\w.])"
)
_INTEGER_TYPE = re.compile(r"(?:[a-z]+ )*i(\d+) ")
_INTEGER = re.compile(r"-?\d+|true|false")


class IrInstruction(NamedTuple):
    """One instruction, without its metadata."""

    opcode: str
    result: str  # Its name, with the percent sign. It is empty if there is no value.
    text: str  # All that follows the opcode.
    is_tail_call: bool

    def operands(self) -> list[str]:
        """The parts between commas. In a call they are the arguments, and in a phi the values."""
        if self.opcode == "phi":
            return _INCOMING.findall(self.text)
        text = self.call_parts()[1] if self.opcode in CALLS else self.text
        return flattened(text).split(", ") if text else []

    def call_parts(self) -> tuple[str, str]:
        """What stands before a call's arguments, which ends with the callee, and the arguments."""
        text = _AFTER_ARGUMENTS.sub("", self.text)
        end = start = text.rindex(")")
        while text.count("(", start, end + 1) != text.count(")", start, end + 1):
            start = text.rindex("(", 0, start)
        return text[:start], text[start + 1 : end]

    def integers(self) -> list[tuple[int, int]]:
        """The width and value of each operand that is an integer constant, as LLVM 10 had them.

        So an `alloca` has its count, even where that is not printed, and a `switch` has its cases.
        """
        opcode, typed = self.opcode, self.text
        if opcode in CALLS:
            bundles = [each for each in _AFTER_ARGUMENTS.findall(typed) if each]
            typed = ", ".join([self.call_parts()[1], *map(_bundle_operands, bundles)])
        elif opcode == "switch":
            typed = typed.replace("[", "").replace("]", "")
        found = _TYPED_INTEGER.findall(flattened(typed))
        if opcode in BINARY or opcode in ("icmp", "phi"):
            width = _INTEGER_TYPE.match(self.text)
            untyped = self.operands()[opcode != "phi" :]
            found += [(width[1], each) for each in untyped if width and _INTEGER.fullmatch(each)]
        elif opcode == "alloca" and not re.search(r", i\d+ ", flattened(typed)):
            found.append(("32", "1"))
        return [(int(bits), int({"true": 1, "false": 0}.get(text, text))) for bits, text in found]


class BasicBlock(NamedTuple):
    """A basic block. The first of a function may have no label."""

    label: str
    instructions: list[IrInstruction]

    def successors(self) -> list[str]:
        """The label of each edge that leaves it. Two edges may lead to the same block."""
        return _TARGET.findall(self.instructions[-1].text)


def blocks(body: bytes) -> list[BasicBlock]:
    """The blocks in the text of one function's body."""
    text = _CONTINUATION.sub(" ", _IGNORED.sub("", unquoted(body)))
    found = [BasicBlock("", [])]
    for label, result, tail, opcode, rest in _LINE.findall(text):
        if label:
            found.append(BasicBlock(label, []))
        else:
            found[-1].instructions.append(IrInstruction(opcode, result, rest, bool(tail)))
    return [block for block in found if block.instructions]


def unquoted(ir: bytes) -> str:
    """The text with a plain word for each quoted name or string, which may hold anything."""
    return _QUOTED.sub(lambda each: f"q{zlib.crc32(each[0].encode()):x}", ir.decode("latin-1"))


def flattened(text: str) -> str:
    """The text with a tilde in place of each part in brackets of any kind."""
    count = 1
    while count:
        text, count = _INNERMOST.subn("~", text)
    return text


def _bundle_operands(bundles: str) -> str:
    return re.sub(r"(?:^|\), )\w+\(", ", ", bundles).removesuffix(")")
