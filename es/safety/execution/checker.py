"""Finds inputs for a plain image, keeps them, and compares other images with it."""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from es.errors import InputError
from es.files import read_json, write_atomically
from es.safety.execution.changes import changed_functions
from es.safety.execution.comparison import Comparer, RunComparison
from es.safety.execution.debug_info import declared_results
from es.safety.execution.explorer import Explorer, FunctionSearch
from es.safety.execution.image import LoadedImage
from es.safety.execution.inputs import REGISTER, Input
from es.safety.execution.subject import Subject

FORMAT = 1
_MAX_FILE_BYTES = 1 << 30


class Checker:
    """Compares images with a plain one, by running their functions on the same made-up inputs.

        checker = Checker(plain_bytes)
        checker.find_inputs()
        print(checker.compare(tuned_bytes).differences)

    The inputs depend only on the plain image, the seed and the calls of `find_inputs` so far.
    A checker is for one thread. To find inputs in another process, `save` there and `load` here.
    """

    def __init__(self, plain: bytes, seed: int = 0, label: str = "The plain image") -> None:
        self._image, self._seed = LoadedImage(plain, label), seed
        self._digest = hashlib.sha256(plain).hexdigest()
        self._explorer = Explorer(Subject(self._image))
        self._inputs: dict[str, list[Input]] = {}
        self._searches: Counter[str] = Counter()
        self._latest: tuple[bytes, LoadedImage] | None = None

    @property
    def functions(self) -> list[str]:
        """The functions that can be given inputs, in the order in which they are searched."""
        entries = [each for each in self._image.functions if each.instructions]
        entries.sort(key=lambda each: len(each.instructions))  # Small ones teach the guesser.
        return [each.name for each in entries if not each.is_fragment]

    @property
    def searched(self) -> frozenset[str]:
        """The functions that `find_inputs` has worked on."""
        return frozenset(self._searches)

    def find_inputs(self, functions: Iterable[str] | None = None, effort: float = 1.0) -> None:
        """Adds inputs for these functions, or for all. Calling it again goes on from there.

        The work is counted, not timed. It is at most in proportion to `effort` and to the size
        of each function, and less when all of a function has run.
        """
        chosen = self.functions
        if functions is not None:
            by_name = self._image.functions.by_name
            wanted = {by_name[name].name for name in functions if name in by_name}
            chosen = [name for name in chosen if name in wanted]
        for name in chosen:
            function, known = self._image.functions.by_name[name], self._inputs.setdefault(name, [])
            seed = f"{self._seed} {name} {self._searches[name]}"
            known += FunctionSearch(self._explorer, function, seed).run(known, effort)
            self._searches[name] += 1

    def affected_by(self, other: bytes) -> list[str]:
        """The functions whose inputs would run what changed in the other image."""
        image = self._other(other, "The other image")
        signatures, table = self._explorer.program.signatures, self._image.functions
        waiting = [
            n for each in changed_functions(self._image, image) for n in table.namesakes(each)
        ]
        waiting += [each for each in table if not image.functions.namesakes(each)]
        affected = set(waiting)
        while waiting:  # A private function may only be comparable as a part of its callers.
            function = waiting.pop()
            callers = signatures.callers[function] if function.private else []
            waiting += [each for each in callers if each not in affected]
            affected.update(callers)
        return [name for name in self.functions if table.by_name[name] in affected]

    def compare(
        self, other: bytes, label: str = "The other image", only: Iterable[str] | None = None
    ) -> RunComparison:
        """Runs the inputs that have been found on both images, or `only` those of some functions.

        Their callers run too, since they show what arguments are usual.
        """
        inputs = self._inputs
        if only is not None:
            table, callers = self._image.functions, self._explorer.program.signatures.callers
            named = [table.by_name[name] for name in only if name in table.by_name]
            wanted = {each.name for function in named for each in (function, *callers[function])}
            inputs = {name: own for name, own in inputs.items() if name in wanted}
        return Comparer(self._explorer, self._declared, self._other(other, label)).run(inputs)

    def save(self, path: Path) -> None:
        guesser = self._explorer.guesser
        stored = {
            "format": FORMAT,
            "image": self._digest,
            "seed": self._seed,
            "searches": self._searches,
            "inputs": [each.to_json() for inputs in self._inputs.values() for each in inputs],
            "kinds": guesser.kinds,
            "numbers": guesser.numbers,
            "met_unknown_instruction": self._explorer.met_unknown_instruction,
        }
        write_atomically(path, json.dumps(stored, separators=(",", ":")))

    def load(self, path: Path) -> bool:
        """Takes the saved inputs in place of its own. Returns False, and takes nothing, if they
        were found for another image or seed, or are in another format."""
        fix = "Delete it, and the inputs will be found again."
        stored = read_json(path, fix, _MAX_FILE_BYTES)
        try:
            if stored["format"] != FORMAT:
                return False
            if (stored["image"], stored["seed"]) != (self._digest, self._seed):
                return False
            searches = Counter({name: int(count) for name, count in stored["searches"].items()})
            inputs: dict[str, list[Input]] = {
                self._image.functions.by_name[n].name: [] for n in searches
            }
            for each in map(Input.from_json, stored["inputs"]):
                inputs[each.function].append(each)
                if any(
                    p[0] == REGISTER and p[1] not in self._image.target.ids for p in each.values
                ):
                    raise ValueError("an unknown register")
            kinds = {site: int(kind) for site, kind in stored["kinds"].items()}
            numbers = {site: list(map(int, seen)) for site, seen in stored["numbers"].items()}
            met_unknown = bool(stored["met_unknown_instruction"])
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(f"{path} does not hold inputs for comparing programs.", fix) from None
        self._searches, self._inputs = searches, inputs
        self._explorer.guesser.kinds, self._explorer.guesser.numbers = kinds, numbers
        self._explorer.met_unknown_instruction = met_unknown
        return True

    def _other(self, content: bytes, label: str) -> LoadedImage:
        if not self._latest or self._latest[0] != content:
            self._latest = content, LoadedImage(content, label)
        image, target = self._latest[1], self._image.target
        if image.target is not target:
            raise InputError(
                f"{label} is for {image.target.name} and the plain image for {target.name}, "
                "or their calling conventions differ.",
                "Build both for the same target.",
            )
        return image

    @cached_property
    def _declared(self) -> dict[str, dict[str, int]]:
        return declared_results(self._image)


def compare_programs(
    plain: str | os.PathLike, others: Iterable[str | os.PathLike], seed: int = 0
) -> list[RunComparison]:
    """Runs the functions of linked ELF files on made-up inputs, and compares each with `plain`.

    It returns one record for each of `others`. In it, `differences` names the functions that
    behaved differently, and `covered` is the share of the plain code that ran.
    """
    if isinstance(others, str | bytes | os.PathLike):
        raise InputError("`others` is one path.", "Give a list of paths, such as [path].")
    checker = Checker(_read(plain), seed, os.fspath(plain))
    contents = [(_read(path), os.fspath(path)) for path in others]
    checker.find_inputs()
    return [checker.compare(*each) for each in contents]


def _read(path: str | os.PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        cause = f"Cannot read {os.fspath(path)}: {error.strerror}."
        raise InputError(cause, "Give the path of a linked ELF file.") from None
