"""The policy that es_cc was given, and what build tools need to know of it."""

import contextlib
import hashlib
import os
import re
from functools import cached_property
from pathlib import Path

from es.compilers.clang.apply import Application, apply
from es.compilers.facts import ModuleFacts
from es.files import cache_directory
from es.policy.file import policy_text
from es.policy.names import path_suffixes
from es.ship.digest import policy_digest
from es.ship.launcher.own_process import LauncherFlags
from es.ship.policies import PRETRAINED, load_policies

# Make or Ninja misreads a path with one of these signs, as clang spells it in a depfile.
_MISREAD = re.compile(r"""[\x00-\x1f:"&'*;<=>?[\\\]^`|%]""")


class ChosenPolicy:
    """The policy that `--policy` names, with the files and digests by which caches know it."""

    def __init__(self, options: LauncherFlags) -> None:
        self.name, self.all_levels = options.policy, options.all_levels
        self.flags, self.policy = options, load_policies(self.name, options.allocation_policy)

    def applied(self, facts: ModuleFacts) -> Application:
        return apply(self.policy, facts, self.all_levels, unchecked=not self.policy.is_tuned)

    @property
    def is_for_whole_builds(self) -> bool:
        """Whether it acts in every link, and in commands that compile several sources.

        A policy that holds only inlining and has no scope leaves those to plain clang.
        """
        return bool(self.policy.has_options or self.policy.scope or self.policy.allocators)

    @cached_property
    def files(self) -> list[Path]:
        """Those whose change should rebuild an object."""
        names = filter(None, [self.name, self.flags.allocation_policy])
        return [file for name in names for file in _files_of(name)]

    @cached_property
    def dependencies(self) -> list[Path]:
        """`files`, under names that Make, Ninja and ccache can all read."""
        return [_link_to(file) if _MISREAD.search(str(file)) else file for file in self.files]

    @cached_property
    def digest(self) -> str:
        return policy_digest(policy_text(self.policy).encode(), self.all_levels)

    def digest_for(self, source: str) -> str:
        """Two files with the same text may differ in their options and their local functions."""
        policy = self.policy
        local = repr(policy.decisions.for_source(source))
        if policy.network and (facts := policy.network.link_facts):
            local += repr(sorted({key.source for key in facts} & {*path_suffixes(source)}))
        if policy.searched_sources:
            local += repr(policy.was_searched_with(source))
        if self.is_for_whole_builds:
            given = sorted((name, sorted(a)) for name, a in policy.attributes_for(source).items())
            key = policy.scope and policy.scope.source_key(source)
            local += repr((policy.options_for(source), given, key))
        if allocators := policy.allocators_for(source):
            local += repr([(name, [*(each.choices or ())]) for name, each in allocators.items()])
        return hashlib.sha256((self.digest + local).encode()).hexdigest()


def _files_of(name: str) -> list[Path]:
    if name in ("compiler", "pretrained"):
        return [PRETRAINED] if name == "pretrained" else []
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if not path.is_dir():
        return [path] if path.is_file() else []
    if (path / "policy.json").is_file():
        return [path / "policy.json"]
    return sorted([*path.glob("saved_model.pb"), *path.glob("variables/*")])


def _link_to(file: Path) -> Path:
    """A symbolic link with a plain name, or the file itself if no link can be made."""
    name = hashlib.sha256(os.fsencode(file)).hexdigest()[:32]
    link = (cache_directory() / "policy-links" / name).absolute()
    with contextlib.suppress(OSError):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    return link if link.exists() else file
