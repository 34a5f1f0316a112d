"""Building a recorded artifact from source as a build through a ship folder or es_cc would."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from pathlib import Path

from es.errors import EsError
from es.processes.limited import run_tool
from es.project.link import LinkPlan
from es.recording.from_source import (
    LaunchedLink,
    compile_from_source,
    compile_in,
    links_too,
    product_of,
)
from es.recording.link import RecordedLink
from es.recording.proof import ProvenBuild
from es.recording.recording import RecordedCompile
from es.ship.survey import physical


@dataclass(frozen=True)
class Rebuild:
    """The objects of a build through `ship`, and the link that takes them."""

    ship: Path
    plan: LinkPlan
    link: RecordedLink
    takes_link_options: bool = True
    messages: Sequence[str] = ()  # What the folder's script said of sources that it left plain.


def rebuild_through(
    ship: Path, proof: ProvenBuild, threads: int, es_cc: Sequence[str] = ()
) -> Rebuild:
    """Raises the script's own message if it would stop the build's link.

    With the words of `es_cc`, the folder only checks, and es_cc applies the policy.
    """
    script, via = str(ship.absolute() / "cc"), "\n".join(es_cc)
    launcher = ["env", "ES_SHIP=", f"ES_SHIP_VIA={via}", "/bin/sh", script]
    if not (ship / "links.sh").exists():  # A folder of format 1 checks nothing.
        made = compile_from_source(proof.link.recording, proof.modules.compiles, launcher, threads)
        return Rebuild(ship, LinkPlan(made), _launched(proof.link, launcher))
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

        compiles, executor = proof.artifact.compiles, ThreadPoolExecutor(threads)
        try:
            results = list(executor.map(compiled, compiles))
        finally:
            executor.shutdown(cancel_futures=True)
        command = proof.artifact.link.driver or proof.artifact.link.command
        variables = {"ES_SHIP_STEP": "check", "ES_SHIP_LEDGER": ledger, "TMPDIR": ledger}
        checked = run_tool(
            [*launcher, *command.words],
            Path(ledger),
            cwd=command.directory,
            env={**os.environ, **command.variables, **variables},
        )
    said = "".join([*(text for _, text in results), os.fsdecode(checked.stderr)])
    own = (line for line in said.splitlines() if line.startswith(f"{script}: "))
    messages = list(dict.fromkeys(line.removeprefix(f"{script}: ") for line in own))
    if checked.returncode:
        reason = (messages or [said])[-1].removeprefix("error: ")
        raise EsError(f"A build through {ship} stops. {reason}")
    pairs = zip(compiles, results, strict=True)
    objects = {names[each.digest]: made for each, (made, _) in pairs if each.digest in names}
    step = f"ES_SHIP_STEP={os.fsdecode(checked.stdout).strip()}"
    link = _launched(proof.link, [launcher[0], step, *launcher[1:]])
    return Rebuild(ship, LinkPlan(objects), link, "options" in step, messages)


def _variables(each: RecordedCompile, ledger: Path, is_module: bool) -> Mapping[str, str]:
    """They tell the script the paths that the build itself uses."""
    return {
        "ES_SHIP_STEP": "" if is_module else "note",
        "ES_SHIP_LEDGER": str(ledger),
        "ES_SHIP_SOURCE": physical(each.source_path),
        "ES_SHIP_PRODUCT": product_of(each),
        "ES_SHIP_OBJECT": each.source_path if links_too(each) else each.output,
    }


def _launched(link: RecordedLink, launcher: Sequence[str]) -> RecordedLink:
    if not link.takes_options:
        return link
    return LaunchedLink(**{f.name: getattr(link, f.name) for f in fields(link)}, launcher=launcher)
