"""Small C++ files in which the best decisions are known."""

from es.policy.names import EVERY_CALLER, Decisions, FunctionKey
from es.policy.policy import Policy

GC_LINK = "ld.lld --gc-sections --unresolved-symbols=ignore-all -e entry {objects} -o {output}"
PRELUDE = 'extern "C" {\nint sink(int);\n'


def helper(name, salt=1, linkage="inline"):
    """A function that -Oz does not inline."""
    return f"{linkage} int {name}(int x) {{ return sink(sink(sink(x + {salt}) * 3) - x); }}\n"


def source(*functions):
    """With C linkage, so that symbols are the plain names."""
    return PRELUDE + "".join(functions) + "\n}\n"


def once(*names, entry="entry"):
    """Helpers with one call each, so that inlining any of them pays."""
    calls = " + ".join(f"{name}(x)" for name in names)
    helpers = [helper(name, salt) for salt, name in enumerate(names)]
    return source(*helpers, f"int {entry}(int x) {{ return {calls}; }}")


def choice(name, file=""):
    return EVERY_CALLER, FunctionKey(name, file)


def deciding(choices):
    return Policy(decisions=Decisions.of(choices))


def inlined(tuning):
    return {key.name for key, inline in tuning.policy.decisions.callees.items() if inline}
