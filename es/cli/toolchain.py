"""Print the path of a clang that es-inliner can use, and fetch one where there is none.

The fetched clang and lld come from conda-forge, and need no root. They are kept in
~/.cache/es-inliner, or in the folder that ES_INLINER_CACHE names.

Example:
  export PATH="$(dirname "$(es_toolchain)"):$PATH"
"""

import json

from es.cli.command import command
from es.compilers.clang.fetch import fetch_clang
from es.compilers.clang.toolchain import Toolchain, find_toolchain
from es.errors import InputError
from es.requests import flags, inputs
from es.requests.keywords import notice

_FLAGS = (
    flags.switch("fetch", "Use the pinned clang even if another is installed."),
    inputs.CLANG,
    inputs.JSON,
)


def _choose(values: flags.Values) -> Toolchain:
    if values.fetch and values.clang_path:
        raise InputError("--fetch and --clang_path each choose the compiler. Give one of them.")
    if not values.fetch:
        try:
            return find_toolchain(values.clang_path, needs_lld=True)
        except InputError as refusal:
            if values.clang_path:
                raise
            notice(refusal.cause)
    return find_toolchain(fetch_clang(notice), needs_lld=True)


@command(__doc__, _FLAGS)
def main(values: flags.Values) -> None:
    toolchain = _choose(values)
    # A folder such as /usr/lib/llvm-19/bin has `clang`, `clang++` and `ld.lld` under their plain
    # names, which /usr/bin, beside clang-19, may lack or give to another version.
    plain = toolchain.clang.resolve().with_name("clang")
    clang = plain if plain.exists() and plain.samefile(toolchain.clang) else toolchain.clang
    facts = {
        "clang": str(clang),
        "lld": str(toolchain.tool("ld.lld")),
        "version": toolchain.version,
        "target": toolchain.target,
    }
    print(json.dumps(facts, indent=1) if values.json else clang)
