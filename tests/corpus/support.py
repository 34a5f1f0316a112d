"""A small project to extract, and ways to look at the result."""

import json
import subprocess
from pathlib import Path

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.extraction.store import write_corpus
from es.corpus.commands import plan_commands
from es.corpus.objects import plan_objects
from es.corpus.selection import Selection
from es.jobs import Output

EMBED = ("-Xclang", "-fembed-bitcode=all")
EVERYTHING = Selection()


class Tree:
    """A user's folder, with its corpus beside it."""

    def __init__(self, root, toolchain):
        self.path, self.output, self.toolchain = root / "project", root / "corpus", toolchain
        self.clang = str(toolchain.clang)
        self.path.mkdir()

    def write(self, name, text=None):
        """By default, C that defines one function, named after the file."""
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        function = "f_" + "".join(c for c in file.stem if c.isascii() and c.isalnum())
        body = "static int step(int x) { return 3 * x; }\n"
        body += f"int {function}(int x) {{ return step(x); }}\n"
        file.write_text(body if text is None else text)
        return file

    def entry(self, source, *flags, compiler=None):
        arguments = [compiler or self.clang, "-Oz", *flags, "-c", source, "-o", f"{source}.o"]
        return {"directory": str(self.path), "file": source, "arguments": arguments}

    def database(self, entries):
        return self.write("compile_commands.json", json.dumps(entries))

    def run(self, *command):
        subprocess.run(list(map(str, command)), cwd=self.path, check=True, capture_output=True)

    def compile(self, source, *flags, output=None):
        """Writes the source if need be, and returns the object's path."""
        if not (self.path / source).exists():
            self.write(source)
        output = output or str(Path(source).with_suffix(".o"))
        self.run(self.clang, "-Oz", *flags, "-c", source, "-o", output)
        return self.path / output

    def extract(self, entries, selection=EVERYTHING, **options):
        database = entries if isinstance(entries, Path) else self.database(entries)
        return self._write(plan_commands(database, selection, **options))

    def extract_objects(self, path=None, **options):
        path = path or self.path
        return self._write(plan_objects(path, self.output, EVERYTHING, self.clang, **options))

    def listing(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}

    def replay(self, module):
        result = execute(module.job(outputs=Output.OBJECT), self.toolchain)
        assert result.failure is None
        return result.object

    def _write(self, plan):
        self.written = write_corpus(self.output, plan, 2)
        return Corpus(self.output, self.toolchain)


def names(corpus):
    return [module.name for module in corpus.modules]


def skips(corpus):
    return {skip["file"]: skip["reason"] for skip in corpus.index["skipped"]}


def notes(corpus):
    return "\n".join(corpus.index["notes"])
