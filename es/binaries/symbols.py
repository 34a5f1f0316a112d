"""Symbols as a programmer would write them."""

import re

import pycxxfilt

from es.policy.names import ANY_LIBCXX_TAG

_NOISE = re.compile(r"\(anonymous namespace\)::|\[abi:\w+\]|(?<=std::)__(?:cxx11|1|ndk1|Cr)::")
# An operator's own brackets open and close nothing.
_TOKEN = re.compile(r"\boperator(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?| )|->|::|\w+|.", re.DOTALL)


def demangled(symbol: str) -> str:
    """The symbol itself, where it is not a mangled name."""
    if not symbol.startswith(("_", "?")):  # A C function named `i` would come back as `int`.
        return symbol
    try:
        return pycxxfilt.demangle(symbol.replace(ANY_LIBCXX_TAG, "")) or symbol
    except ValueError:
        return symbol


def with_plain_names(message: str) -> str:
    """A compiler's message, with each mangled name in it demangled."""
    return re.sub(r"\b_Z\w+", lambda symbol: demangled(symbol[0]), message)


def short_name(name: str) -> str:
    """A demangled name without its return type, parameters and template arguments."""
    kept: list[str] = []
    depth, is_named = 0, False
    for token in _TOKEN.findall(_NOISE.sub("", name)):
        if token in ("<", "("):
            is_named |= token == "(" and depth == 0 and bool(kept) and kept[-1] != "decltype"
            depth += 1
        elif token in (">", ")"):
            depth -= 1
        elif depth:
            continue
        elif token == "::":  # After parameters, this leads to a lambda or a local class.
            kept.append(token)
            is_named = False
        elif is_named:
            continue
        elif token == " " and "operator " not in kept:
            kept.clear()
        else:
            kept.append(token)
    return "".join(kept) if is_named and not depth else name
