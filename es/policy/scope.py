"""The part of a build that a policy was made for, named so that the checkout can move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass

from es.policy.names import path_suffixes


@dataclass(frozen=True)
class Scope:
    """One artifact's sources and link, each as the end of its path.

    The longest suffix that matches a path decides. So the `other_` lists hold only those files of
    the build that would otherwise pass for the artifact's own, such as `tools/util.c` for `util.c`.
    """

    sources: frozenset[str]
    artifact: str
    other_sources: frozenset[str] = frozenset()
    other_outputs: frozenset[str] = frozenset()

    def source_key(self, source: str) -> str | None:
        """The entry of `sources` that stands for this file, or None if it is not the artifact's."""
        own, other = (
            longest_suffix(source, self.sources),
            longest_suffix(source, self.other_sources),
        )
        if own or other or source.startswith("/"):
            return own if own and len(own) > len(other or "") else None
        # A corpus names a source from the folder that its sources share, which may be shorter.
        return min((key for key in self.sources if key.endswith(f"/{source}")), default=None)

    def holds_output(self, path: str) -> bool:
        return longest_suffix(path, {self.artifact, *self.other_outputs}) == self.artifact


def scope_of(
    sources: Iterable[str],
    artifact: str,
    other_sources: Iterable[str] = (),
    other_outputs: Iterable[str] = (),
) -> Scope:
    """The scope of the link that writes `artifact`. The others belong to the rest of the build."""
    own_sources, others = _told_apart(set(sources), set(other_sources))
    (own_output,), outputs = _told_apart({artifact}, set(other_outputs))
    return Scope(own_sources, own_output, others, outputs)


def longest_suffix(path: str, suffixes: Container[str]) -> str | None:
    return next((end for end in reversed(path_suffixes(path)) if end in suffixes), None)


def portable_suffixes(paths: Iterable[str]) -> dict[str, str]:
    """For each path, the fewest components that `longest_suffix` needs to tell it from the rest.

    Of two namesakes, the one nearer the root goes by its bare name. A name that no other path ends
    with would have to include the checkout's own folder.
    """
    suffixes = {path: path_suffixes(path) or [path] for path in paths}
    depths = defaultdict(list)
    for own in suffixes.values():
        for suffix in own:
            depths[suffix].append(len(own))
    shallowest = {suffix: sorted(found)[:2] for suffix, found in depths.items()}

    def identifies(suffix: str, depth: int) -> bool:
        return [found for found in shallowest[suffix] if found <= depth] == [depth]

    return {
        path: next((suffix for suffix in own if identifies(suffix, len(own))), own[-1])
        for path, own in suffixes.items()
    }


def _told_apart(own: set[str], others: set[str]) -> tuple[frozenset[str], frozenset[str]]:
    keys = portable_suffixes(own | others)
    kept = frozenset(keys[path] for path in own)
    return kept, frozenset(keys[path] for path in others if longest_suffix(path, kept)) - kept
