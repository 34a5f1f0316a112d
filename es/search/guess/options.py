"""Choosing options for the program, for each file and for each function, from cheap features."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from es.policy.names import FunctionKey
from es.policy.option_prior import Beliefs, function_prior
from es.policy.options import Option, in_compile
from es.policy.policy import Policy
from es.policy.program import ProgramPolicy
from es.project.project import Project
from es.search.options.features import code_features, learned_beliefs
from es.search.options.space import beliefs_about, changes_between

_LEAST_FILE_BYTES = 1024  # A smaller file is not worth a line of its own.


class OptionChooser:
    """One project's options and attributes, with the features of each part of its code."""

    def __init__(
        self, project: Project, options: Sequence[Option], functions: Sequence[FunctionKey]
    ) -> None:
        """`functions` are those that can have options of their own."""
        self._project, plain = project, project.baseline
        self._prior = beliefs_about(options, project)
        self._features = code_features(project, plain.sizes.keys())
        by_source = defaultdict(list)
        for function in () if project.is_lto else plain.sizes:
            for index in plain.modules_giving([function]) & project.contributing_modules:
                by_source[project.catalog.sources[index]].append(function)
        self._files = {
            source: code_features(project, own)
            for source, own in sorted(by_source.items())
            if plain.bytes_of(own) >= _LEAST_FILE_BYTES
        }
        self._in_file = {option.name for option in options if in_compile(option, None)}
        self._functions = {function: code_features(project, [function]) for function in functions}

    def chosen(self, policy: ProgramPolicy, attributes: Collection[str]) -> Policy:
        """The project's blank policy, with options. It gives functions only these `attributes`."""
        blank, margins = self._project.blank_policy, policy.margins
        beliefs = learned_beliefs(policy, self._prior, self._features)
        whole = _best({}, beliefs, margins["program"])
        by_file = dict(blank.file_options)
        prior = {name: own for name, own in self._prior.items() if name in self._in_file}
        for source, features in self._files.items():
            own = _best(whole, learned_beliefs(policy, prior, features), abs(margins["file"]))
            if own != whole:
                by_file[source] = {**dict(changes_between(whole, own)), **by_file.get(source, {})}
        chosen = replace(blank, options={**whole, **blank.options}, file_options=by_file)
        return replace(chosen, attributes=self._attributes(policy, chosen, attributes))

    def _attributes(
        self, policy: ProgramPolicy, chosen: Policy, allowed: Collection[str]
    ) -> dict[FunctionKey, frozenset[str]]:
        project, table = self._project, self._project.compiler.options
        settings = [s for name in allowed if (s := table.attributes[name].setting)]
        settings = [(name, value) for name, value in settings if value in table.rows[name].values]
        prior: Beliefs = defaultdict(dict)
        measured = function_prior(table, settings, project.modules[0].target)
        for (name, value), belief in zip(settings, measured, strict=True):
            prior[name][value] = belief
        found = {}
        for function, features in self._functions.items() if prior else ():
            source = project.modules[project.catalog.defining_modules[function][0]].source
            usual, beliefs = chosen.options_for(source), learned_beliefs(policy, prior, features)
            own = _best(usual, beliefs, abs(policy.margins["function"]))
            names = (
                f"{name}={value or {'0': '1', '1': '0'}.get(usual[name])}"
                for name, value in changes_between(usual, own)
            )
            found[function] = frozenset(name for name in names if name in allowed)
        return {function: names for function, names in found.items() if names}


def _best(usual: Mapping[str, str], beliefs: Beliefs, margin: float) -> dict[str, str]:
    """The usual options, with each change that is expected to save more than the margin."""
    chosen = dict(usual)
    for name, own in beliefs.items():
        means: dict[str | None, float] = {None: 0.0} | {v: mean for v, (mean, _) in own.items()}
        best = min(means, key=means.__getitem__)
        if means[best] < means.get(usual.get(name), 0.0) - margin:
            chosen.pop(name, None)
            chosen |= {name: best} if best else {}
    return chosen
