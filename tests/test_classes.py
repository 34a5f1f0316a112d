"""A newcomer can find a class by its name, and learn from its docstring what it is."""

import ast
from collections import defaultdict
from pathlib import Path

import es

CLASSES = [
    (path.relative_to(Path(es.__file__).parent).as_posix(), node)
    for path in sorted(Path(es.__file__).parent.rglob("*.py"))
    if "_pb2" not in path.name
    for node in ast.walk(ast.parse(path.read_bytes()))
    if isinstance(node, ast.ClassDef)
]


def test_no_two_classes_share_a_name():
    """But each compiler's folder has the same parts, under the same names."""
    parts = {"Corpus", "Installation", "Module", "Toolchain"}
    files = defaultdict(list)
    for file, node in CLASSES:
        if file != "compilers/base.py" and not (
            file.startswith("compilers/") and node.name in parts
        ):
            files[node.name].append(file)
    assert "Verdict" in files
    assert {name: where for name, where in files.items() if len(where) > 1} == {}


def test_every_public_class_has_a_docstring():
    public = [(file, node) for file, node in CLASSES if not node.name.startswith("_")]
    assert [f"{file}: {node.name}" for file, node in public if not ast.get_docstring(node)] == []
