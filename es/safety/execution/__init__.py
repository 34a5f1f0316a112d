"""Compares two linked images by running their functions in an emulator."""

from es.safety.execution.checker import Checker, compare_programs
from es.safety.execution.comparison import Difference, RunComparison
from es.safety.execution.targets import supports

__all__ = ["Checker", "Difference", "RunComparison", "compare_programs", "supports"]
