"""Handing a result over: the artifact built from source, ship/, and the lines that adopt it."""

import os
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from es.errors import EsError
from es.files import make_output_folder, write_atomically
from es.policy.names import Decisions
from es.policy.policy import Policy
from es.project.linker import LinkRunner
from es.project.user_commands import UserCommand
from es.recording.artifact import RecordedBuild
from es.recording.edits import RecordedInputs
from es.recording.proof import ProvenBuild
from es.recording.replay import link_other_names
from es.ship.adoption import Adoption, adoption_lines
from es.ship.ship import write_ship
from es.ship.survey import BuildSurvey
from es.workflows.shrink.deliveries import Delivery, deliveries
from es.workflows.shrink.folder import ShrinkFolder
from es.workflows.shrink.rebuild import Rebuild, rebuild_through
from es.workflows.shrink.survey import recorded_survey, with_rerun_links


@dataclass(frozen=True)
class Handover:
    """The last stage of es_shrink, for the policy that `folder` holds."""

    build: RecordedBuild
    proof: ProvenBuild
    folder: ShrinkFolder
    policy: Policy
    all_levels: bool
    inputs: RecordedInputs
    say: Callable[[str], None]

    @property
    def has_plain_flags(self) -> bool:
        """Whether ship/ can carry the policy."""
        return not (self.policy.network or self.policy.decisions.pairs or self.policy.allocators)

    def deliver(
        self, size_command: str | None, check: UserCommand | None, threads: int
    ) -> list[int]:
        """Builds the artifacts from source, checks them, and writes them and ship/.

        Returns the size of each.
        """
        self.folder.remove_artifacts(self.proof)
        if self.proof.rerun_links and ("lto" in self.policy.options or not self.has_plain_flags):
            raise EsError(
                "The build computes a file from its links, so its result can neither turn LTO on "
                "nor need es_cc.",
                "Search without --policy, --by_caller and the lever for registers.",
            )
        es_cc = []
        if not self.has_plain_flags:
            flags = [f"--policy={self.folder.policy.absolute()}", f"--all_levels={self.all_levels}"]
            es_cc = [sys.executable, "-P", "-m", "es.cli.cc", *flags]
        # The user's build may read ship/, so it gets no result until that has passed its check.
        with tempfile.TemporaryDirectory(prefix="es-ship-") as draft:
            with self.inputs.unchanged(self.folder.policy):
                survey = recorded_survey(self.build, self.proof, threads)
                self._write_ship(Path(draft), survey)
                rebuild = rebuild_through(Path(draft), self.proof, threads, self.say, es_cc)
            sizes = self.keep(rebuild, size_command, check)
        survey = with_rerun_links(survey, self.build, self.proof)
        self._write_ship(self.folder.ship if self.has_plain_flags else self.folder.checks, survey)
        if self.has_plain_flags and self.folder.has_checks:
            (self.folder.checks / "result.sh").unlink()  # es_cc would prefer it to ship/.
        return sizes

    def keep(
        self, rebuild: Rebuild, size_command: str | None, check: UserCommand | None
    ) -> list[int]:
        """Links and checks the artifacts, and writes them once all pass. Returns their sizes."""
        files: list[tuple[Delivery, bytes, bytes]] = []
        self.folder.remove_artifacts(self.proof)
        sizes, objects = [], rebuild.plan.objects
        if self.proof.rerun_links:
            self.say(
                "Running the build again with those objects, in a private copy of its folders."
            )
        for delivery, link in zip(deliveries(self.proof), rebuild.links, strict=True):
            linker = LinkRunner(link.toolchain, link, size_command)
            with ExitStack() as stack:
                with self.inputs.unchanged(self.folder.policy):
                    image = stack.enter_context(linker.linked(rebuild.plan))
                    shipped = linker.shipped(image.path)
                    if image.fits:  # One that was linked by force must never be flashed.
                        elf = link.elf_file(image.path, objects) if delivery.elf_name else b""
                        files.append((delivery, shipped.read_bytes(), elf))
                if check and image.fits and (failure := check.failure(shipped)):
                    cause = (
                        f"{failure}\nThat was {delivery.name}, built from source with the policy."
                    )
                    raise EsError(cause, f"Do not ship {self.folder.policy}.")
                sizes.append(linker.size(image.path))
        for (proof, name, elf_name), finished, elf in files:
            copy = self.folder.artifact(name)
            make_output_folder(copy.parent)
            write_atomically(copy, finished)
            copy.chmod(proof.artifact.file.stat().st_mode & 0o777)
            link_other_names(proof.link.finished_path, copy)
            if elf_name:
                write_atomically(self.folder.artifact(elf_name), elf)
        return sizes

    def _write_ship(self, folder: Path, survey: BuildSurvey) -> None:
        link, modules = self.proof.link, self.proof.modules.corpus.modules
        words = link.linker_words() if link.takes_options else None
        linkers = [link.step.command.spelling] if self._calls_linker else []
        programs = [*self._compilers(), *linkers]
        policy = self.policy
        if not self.has_plain_flags:
            policy = replace(policy, network=None, decisions=Decisions(), allocators={})
        write_ship(policy, modules, folder, words, programs, self.all_levels, survey)

    def adoption(self, ship: Path) -> Adoption | None:
        """What to add to the build system that was seen. None if only es_cc will do."""
        if not self.has_plain_flags:
            return None
        system, names = self.build.system(self.proof.artifact.link), self._compilers()
        cxx = next((name for name in names if "++" in name), None)
        cc = next((name for name in names if "++" not in name), _c_name(names[0]))
        folder = _ship_from(ship, system.source_folder if system.is_edited else Path.cwd())
        adoption = adoption_lines(system.name, folder, cc, cxx)
        linker = self.proof.link.step.command.spelling
        # Only a bare name can be caught on PATH, and CMake and Make know their linker.
        is_on_path = adoption.lines[0].startswith("export PATH") and "/" not in linker
        if self._calls_linker and not (system.is_edited or is_on_path):
            line = f"LD={shlex.quote(shlex.join([f'{os.path.abspath(folder)}/cc', linker]))}"
            instruction = f"{adoption.instruction[:-1]}. Have the build run LD as its linker:"
            return Adoption(instruction, (*adoption.lines, line))
        return adoption

    @property
    def _calls_linker(self) -> bool:
        link = self.proof.artifact.link
        return link.driver is None and not link.is_run_by_gcc

    def _compilers(self) -> list[str]:
        """As the build spelt them, the most used first."""
        commands = [each.command for each in self.proof.modules.compiles.values()]
        link = self.proof.link
        commands += [link.step.driver] if link.step.driver and link.takes_options else []
        return [name for name, _ in Counter(each.spelling for each in commands).most_common()]


def _c_name(cxx_driver: str) -> str:
    return cxx_driver.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc")


def _ship_from(ship: Path, root: Path) -> str:
    """A folder inside the project gets a relative path, so that the checkout can move."""
    ship, root, here = ship.resolve(), root.resolve(), Path.cwd()
    is_inside = ship.is_relative_to(here if root.is_relative_to(here) else root)
    return os.path.relpath(ship, root) if is_inside else str(ship)
