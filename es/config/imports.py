"""Finding a user's own reward or optimizer by its name, as in `mine.py:largest_function`."""

import importlib
import importlib.util
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from es.errors import InputError


@dataclass(frozen=True)
class Imported:
    """Something from the user's own code, with the name by which a gin file finds it."""

    name: str
    value: Any

    @classmethod
    def named(cls, name: str) -> "Imported":
        return cls(name, imported(name))

    @classmethod
    def of(cls, value: Any) -> "Imported":
        """Names an object that was given in Python. An instance is named by its class."""
        named = value if hasattr(value, "__qualname__") else type(value)
        return cls(f"{named.__module__}:{named.__qualname__}", value)


def is_import(value: object) -> bool:
    """Whether a value is written as `FILE.py:NAME` or `MODULE:NAME`."""
    if not isinstance(value, str):
        return False
    place, _, name = value.rpartition(":")
    return bool(place) and name.isidentifier()


def imported(text: str) -> Any:
    """Runs the file or imports the module, and returns what it has under that name."""
    place, _, name = text.rpartition(":")
    try:
        module = _file(Path(place).expanduser().resolve()) if place.endswith(".py") else None
        module = module or importlib.import_module(place)
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"Cannot import {place} for {text!r}: {type(error).__name__}: {error}.",
            "Give an installed module or a file's path, as in 'mine.py:name'.",
        ) from None
    if not hasattr(module, name):
        raise InputError(f"{place} defines no {name}.", f"Correct the name in {text!r}.")
    return getattr(module, name)


@cache
def _file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"es_user.{path.stem}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # For its dataclasses.
    spec.loader.exec_module(module)
    return module
