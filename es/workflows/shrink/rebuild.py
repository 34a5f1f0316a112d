"""Building a recorded artifact from source as a build through a ship folder or es_cc would."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from pathlib import Path

from es.errors import EsError
from es.processes.limited import run_tool
from es.project.link import LinkPlan
from es.recording.deleted import with_kept_scripts
from es.recording.from_source import LaunchedLink, compile_from_source, compile_in
from es.recording.link import RecordedLink
from es.recording.proof import ProvenBuild
from es.recording.recording import RecordedCompile
from es.ship.survey import physical

_PROGRESS_SECONDS = 10
_ADDS_TO_LINK = ("options:flags", "options:+order")


@dataclass(frozen=True)
class Rebuild:
    """The objects of a build through `ship`, and each artifact's link."""

    ship: Path
    plan: LinkPlan
    links: Sequence[RecordedLink]
    takes_link_options: bool = True
    messages: Sequence[str] = ()  # What the folder's script said of sources that it left plain.
    takes_order: bool = False


def rebuild_through(
    ship: Path,
    proof: ProvenBuild,
    threads: int,
    say: Callable[[str], None],
    es_cc: Sequence[str] = (),
) -> Rebuild:
    """Raises the script's own message if it would stop the build's link.

    With the words of `es_cc`, the folder only checks, and es_cc applies the policy.
    """
    script, via = str(ship.absolute() / "cc"), "\n".join(es_cc)
    launcher = ["env", "ES_SHIP=", f"ES_SHIP_VIA={via}", "/bin/sh", script]
    if not (ship / "links.sh").exists():  # A folder of format 1 checks nothing.
        made = compile_from_source(proof.link.recording, proof.modules.compiles, launcher, threads)
        return Rebuild(
            ship, LinkPlan(made), [_launched(each.link, launcher) for each in proof.images]
        )
    names = {each.digest: name for name, each in proof.modules.compiles.items()}
    with tempfile.TemporaryDirectory(prefix="es-ledger-") as ledger:

        def compiled(each: RecordedCompile) -> tuple[bytes, str]:
            with tempfile.TemporaryDirectory(prefix="es-source-") as scratch:
                own = Path(scratch, "ledger")
                variables = _variables(each, own, is_module=each.digest in names)
                made = compile_in(Path(scratch), proof.link.recording, each, launcher, variables)
                if own.is_dir():
                    shutil.copytree(own, ledger, dirs_exist_ok=True)
                return made

        compiles, executor = proof.compiles, ThreadPoolExecutor(threads)
        results, shown = [], time.monotonic()
        try:
            for result in executor.map(compiled, compiles):
                results.append(result)
                if time.monotonic() - shown > _PROGRESS_SECONDS:
                    say(f"Compiled {len(results):,} of {len(compiles):,} sources.")
                    shown = time.monotonic()
        finally:
            executor.shutdown(cancel_futures=True)
        checks = [_checked_link(launcher, each, ledger) for each in proof.images]
    said = "".join([*(text for _, text in results), *(os.fsdecode(c.stderr) for c in checks)])
    own = (line for line in said.splitlines() if line.startswith(f"{script}: "))
    messages = list(dict.fromkeys(line.removeprefix(f"{script}: ") for line in own))
    if any(each.returncode for each in checks):
        errors = [message for message in messages if message.startswith("error: ")]
        reason = (errors or [said])[0].removeprefix("error: ")
        raise EsError(f"A build through {ship} stops. {reason}")
    pairs = zip(compiles, results, strict=True)
    objects = {names[each.digest]: made for each, (made, _) in pairs if each.digest in names}
    steps = [os.fsdecode(each.stdout).strip() for each in checks]
    if proof.rerun_links and any(s.startswith(_ADDS_TO_LINK) or "required" in s for s in steps):
        raise EsError(
            f"{ship} gives options to a link, and the build now computes a file from its links.",
            "Run es_shrink without --max_builds 0, to search again.",
        )
    links = [
        _launched(each.link, [launcher[0], f"ES_SHIP_STEP={step}", *launcher[1:]])
        for each, step in zip(proof.images, steps, strict=True)
    ]
    return Rebuild(
        ship, LinkPlan(objects), links, "options" in steps[0], messages, "order" in steps[0]
    )


def _checked_link(
    launcher: Sequence[str], proof: ProvenBuild, ledger: str
) -> "subprocess.CompletedProcess[bytes]":
    """The script prints what it would add to this link, or fails if it would stop it."""
    command = with_kept_scripts(proof.link.recording, proof.artifact.link)
    variables = {"ES_SHIP_STEP": "check", "ES_SHIP_LEDGER": ledger, "TMPDIR": ledger}
    return run_tool(
        [*launcher, *command.words],
        Path(ledger),
        cwd=command.directory,
        env={**os.environ, **command.variables, **variables},
    )


def _variables(each: RecordedCompile, ledger: Path, is_module: bool) -> Mapping[str, str]:
    """They tell the script the paths that the build itself uses."""
    return {
        "ES_SHIP_STEP": "" if is_module else "note",
        "ES_SHIP_LEDGER": str(ledger),
        "ES_SHIP_SOURCE": physical(each.source_path),
        "ES_SHIP_PRODUCT": each.product,
        "ES_SHIP_OBJECT": each.source_path if each.links_too else each.product,
    }


def _launched(link: RecordedLink, launcher: Sequence[str]) -> RecordedLink:
    if not link.takes_options:
        return link
    return LaunchedLink(**{f.name: getattr(link, f.name) for f in fields(link)}, launcher=launcher)
