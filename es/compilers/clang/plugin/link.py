"""The plugin inside an LTO link."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from es.compilers.base import PluginUnavailableError
from es.compilers.clang.installation import Installation
from es.compilers.clang.plugin.build import require_plugin
from es.compilers.clang.plugin.settings import PluginSettings
from es.compilers.clang.plugin.trace import read_trace
from es.jobs import CallSite
from es.linkers.linker import LLD

_REFUSAL = re.compile(r".*(?:load-pass-plugin|plugin\.so|es-inliner: this plugin).*")
_TRACE = "trace"


@dataclass(frozen=True)
class PluginInLink:
    """Clang's `LinkPlugin`. It is built when a link first asks for its flags."""

    toolchain: Installation
    settings: PluginSettings

    def flags(self) -> list[str]:
        plugin = require_plugin(self.toolchain)
        plugin.require_features(self.settings.policy)
        return LLD.plugin_flags(plugin.path)

    def wrapped(self, command: Sequence[str], scratch: Path) -> list[str]:
        traced = replace(self.settings, trace=str(scratch / _TRACE))
        return traced.handed_to(command, scratch / "settings")

    def call_sites(self, scratch: Path) -> tuple[CallSite, ...]:
        if (trace := read_trace(scratch / _TRACE)) is None:
            raise PluginUnavailableError(
                "The linker never asked the pass plugin: it ignores plugins, or optimizes nothing.",
                self._use_lld,
            )
        return trace.sites

    def raise_if_refused(self, printed: str) -> None:
        if refusal := _REFUSAL.search(printed):
            cause = f"The linker cannot load the pass plugin: {refusal[0]}"
            raise PluginUnavailableError(cause, f"\n{self._use_lld}")

    @property
    def _use_lld(self) -> str:
        return f"Link with lld {self.toolchain.major}: give clang -fuse-ld=lld."
