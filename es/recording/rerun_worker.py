"""The part of a rerun that works inside the private view. es/recording/rerun.py gives its orders.

It reads an order from standard input, and leaves its files and `report.json` in the scratch folder.
"""

import contextlib
import filecmp
import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from es.recording.recorder import Recorder
from es.recording.recording import RecordedCompile, Recording, file_digest
from es.recording.trace import Process, trace
from es.tool_names import CACHES

REPORT, RECORDING = "report.json", "recording"
FINISHED, LINKED, ELF = "finished", "linked", "elf"


class _Substituting(Recorder):
    """Replaces each chosen object before the build hears that it is made."""

    def __init__(self, scratch: Path, order: dict[str, Any]) -> None:
        super().__init__(Recording(scratch / RECORDING))
        self._scratch, self._order = scratch, order
        self._with_failed_child: set[Process | None] = set()
        self.compiles: list[tuple[str, str, str, str]] = []
        self.failed: list[str] = []  # The last program that failed by its own fault.

    def ended(self, process: Process, succeeded: bool) -> None:
        links = len(self.run.links)
        super().ended(process, succeeded)
        for link in self.run.links[links:]:  # A later step may strip or delete the file.
            if (path := link.command.path(link.linked)) == self._order["linked"]:
                shutil.copyfile(path, self._scratch / LINKED)
        if not succeeded:
            if process not in self._with_failed_child:
                self.failed = list(process.words)
            self._with_failed_child.add(process.parent)

    def digest_to_record(self, made: RecordedCompile) -> str:
        self.compiles.append((made.source_path, made.identity, made.words_digest, made.digest))
        if substitute := self._order["objects"].get(made.identity):
            shutil.copyfile(substitute, made.output)
        return file_digest(made.output) or made.digest


def _whole_build(scratch: Path, order: dict[str, Any]) -> dict[str, Any]:
    for path in order["stale"]:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            os.unlink(path)
    for path in order["sources"]:  # A build that goes by dates then compiles them.
        with contextlib.suppress(OSError), open(path, "rb") as source:
            os.utime(source.fileno())
    recorder = _Substituting(scratch, order)
    exit_code = trace(["env", "ES_SHIP=off", *CACHES.values(), *order["command"]], recorder)
    for name, path in order["results"].items():
        if os.path.isfile(path):
            shutil.copyfile(path, scratch / name)
    links = [step for step in recorder.run.links if step.is_final_link]
    return {
        "failed": (recorder.failed or order["command"]) if exit_code else [],
        "compiles": recorder.compiles,
        "links": [
            (asdict(step), list(recorder.recording.behind(step.inputs.values()))) for step in links
        ],
    }


def _jobs(scratch: Path, order: dict[str, Any]) -> dict[str, Any]:
    for path, copy in order["files"].items():
        if not (os.path.isfile(path) and filecmp.cmp(path, copy, shallow=False)):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            shutil.copyfile(copy, path)
    own = dict(setting.split("=") for setting in CACHES.values())
    own |= {name: os.environ[name] for name in ("TMPDIR", "LANGUAGE")}
    for executable, words, folder, variables in order["jobs"]:
        if subprocess.call(words, executable=executable, cwd=folder, env=variables | own):
            return {"failed": words}
    shutil.copyfile(order["linked"], scratch / LINKED)
    return {"failed": []}


def _main(scratch: Path) -> None:
    order = json.load(sys.stdin)
    report = (_jobs if "jobs" in order else _whole_build)(scratch, order)
    (scratch / REPORT).write_text(json.dumps(report))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
