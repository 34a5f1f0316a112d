"""Symbols that a build newly leaves undefined. Code that merely went missing is no saving."""

import re

from es.policy.names import FunctionKey, is_library_name
from es.project.build import Build
from es.project.catalog import Catalog
from es.project.linker import LinkError

_HOSTED = re.compile("linux|bsd|darwin|apple|windows|android|solaris|haiku|fuchsia")
# What the compiler calls by itself, or drops calls of. Every hosted system's runtime has these.
_RUNTIME = re.compile(
    r"_Z(?:n[wa]|d[la]|T[VIS]N10__cxxabiv1|T[VISTC]N?S[tiods]).*|_Unwind_\w+|__(?:cxa|gxx|aeabi|aarch64|atomic)_\w+"
    r"|__\w+_chk(?:_fail|_guard)?|__assert\w*|__errno\w*|__dynamic_cast|__tls_get_addr"
    r"|__[a-z]+(?:[sdt]i|[sdtxh]f)\d?|_GLOBAL_OFFSET_TABLE_|abort|exit|free|(?:m|c|re)alloc"
    r"|bcmp|w?mem(?:chr|cmp|cpy|move|set|pcpy)|stpn?cpy|wcslen|f?puts|putchar|fputc|fwrite"
    r"|str(?:n?(?:cat|cmp|cpy|len)|r?chr|c?spn|pbrk|str)|v?(?:f|s|sn)?printf"
    r"|(?:sqrt|pow|exp2?|log2?|ldexp|sin|cos|sincos|floor|ceil|round|trunc|fmod|fmin|fmax)[fl]?"
)


class UndefinedSymbolError(LinkError):
    """A link that passed only because it tolerates undefined symbols."""


def is_hosted(target: str) -> bool:
    return bool(_HOSTED.search(target))


def is_supplied(symbol: str, target: str) -> bool:
    """Whether a system library is known to define it. On bare metal, not even `memcpy` is."""
    return is_library_name(symbol) or bool(is_hosted(target) and _RUNTIME.fullmatch(symbol))


def require_no_new_undefined(
    build: Build, baseline: Build, catalog: Catalog, is_default_link: bool
) -> None:
    """Fails as a strict link would. The default link and shared libraries let such symbols pass."""
    target = catalog.modules[0].target
    new = build.bindings.unresolved - baseline.bindings.unresolved
    # A link that has the system's libraries resolves their symbols. One that needs none gets none.
    lacks_system = is_default_link or any(
        is_supplied(s, target) for s in baseline.bindings.unresolved
    )
    missing = sorted(s for s in new if not (lacks_system and is_supplied(s, target)))
    if catalog.is_sample:  # A module that was left out may define what the others only declare.
        missing = [symbol for symbol in missing if FunctionKey(symbol) in catalog.linkage]
    if missing:
        raise UndefinedSymbolError(
            f"The build refers to {', '.join(missing[:5])}, which nothing in the link defines. "
            "The plain build does not.",
            "\nUse a policy that es_tune or es_trainer made for this project.",
        )
