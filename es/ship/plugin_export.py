"""A pass plugin with the policy inside, for builds that run no Python."""

import contextlib
import re
import shlex
from pathlib import Path

from es.compilers.clang.plugin.build import compile_flags, require_plugin
from es.compilers.clang.toolchain import Toolchain
from es.files import make_output_folder, write_if_changed
from es.linkers.linker import LLD, through_driver
from es.ownership import in_the_way, require_own
from es.policy.policy import Policy

PLUGIN_FILE, DIGEST_FILE = "plugin.so", "plugin.digest"
_PLUGIN_NAME = b"es-inliner\0"  # As every build of it tells LLVM.


def export_plugin(
    policy: Policy, toolchain: Toolchain, output: Path, all_levels: bool = False
) -> str:
    """Writes plugin.so, a copy named by its digest, and the digest. Returns how to use them."""
    _require_own_plugin(output)
    make_output_folder(output)
    built = require_plugin(toolchain, retry=True).with_policy(policy, all_levels)
    digest, earlier = built.stem.removeprefix("plugin-"), _earlier_digest(output)
    content = built.read_bytes()
    write_if_changed(output / built.name, content)
    write_if_changed(output / PLUGIN_FILE, content)
    write_if_changed(output / DIGEST_FILE, f"{digest}\n".encode())
    if earlier and earlier != digest:
        # A build that still names it should fail, and not go on with the old policy.
        (output / f"plugin-{earlier}.so").unlink(missing_ok=True)

    plugin = output.absolute() / PLUGIN_FILE
    link = through_driver(LLD.plugin_flags(plugin))
    advice = f"With LTO, link with: -fuse-ld=lld {shlex.join(link)}"
    if policy.is_library_only:
        advice = (
            "This policy leaves alone C, LTO builds, and C++ with little of the standard library. "
            "es_tune makes one for any code."
        )
    return (
        f"Wrote {output / PLUGIN_FILE} for clang {toolchain.version}.\n"
        f"  Compile with:        {shlex.join(compile_flags(plugin))}\n"
        f"  {advice}\n"
        f"Build systems and ccache do not notice a new {PLUGIN_FILE}. For them, name its copy "
        f"{built.name}; {DIGEST_FILE} holds that digest."
    )


def _require_own_plugin(output: Path) -> None:
    plugin = output / PLUGIN_FILE
    if plugin.exists() and not (plugin.is_file() and _PLUGIN_NAME in plugin.read_bytes()):
        raise in_the_way(plugin)
    require_own(output / DIGEST_FILE, rb"\A[0-9a-f]+\n\Z")


def _earlier_digest(output: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        text = (output / DIGEST_FILE).read_text().strip()
        return text if re.fullmatch("[0-9a-f]+", text) else None
    return None
