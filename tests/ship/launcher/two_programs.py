"""A project of two programs, a policy for one of them, and the file that a search would measure."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from es.compilers.clang.apply import apply, apply_to_link
from es.compilers.clang.corpus import Corpus
from es.compilers.clang.execute import execute
from es.compilers.clang.extraction.drivers import Driver
from es.compilers.clang.extraction.frontend import FrontendCompile
from es.compilers.clang.extraction.store import CorpusPlan, PlannedModule, write_corpus
from es.compilers.gnu_driver import printed_jobs
from es.compilers.recorded import Entry, RecordedCommand
from es.jobs import Output
from es.linkers.linker import linker_named
from es.policy.names import FunctionKey
from es.policy.policy import TrainedOn
from es.policy.scope import scope_of
from es.ship.ship import write_ship
from es.ship.survey import BuildSurvey, ShippedCompile, link_record, source_records
from tests.ship.launcher.support import PROGRAMS, by_callee, saved, succeed

APP = ["src/main.c", "src/util.c", "checksum.c"]
TOOL = ["tools/util.c", "checksum.c"]
POLICY = replace(
    by_callee(("mix", "checksum.c", True), ("note", "util.c", False)),
    options={
        "level": "Os",
        "frame-pointer": "non-leaf",
        "disable-machine-licm": "1",
        "disable-block-placement": "1",
        "lto-CGO": "1",
        "then-simplifycfg": "1",
        "linker-O": "2",
    },
    file_options={"main.c": {"level": None, "disable-lsr": "1"}},
    attributes={FunctionKey("classify"): frozenset({"no-jump-tables"})},
    scope=scope_of([f"/p/{s}" for s in APP], "/p/app", ["/p/tools/util.c"], ["/p/tool"]),
)


class Measured:
    """The program `app` as jobs and `apply_to_link` build it, in a checkout of its own.

    It leaves the sources, policy.json and ship/ in the current folder. `edits` replace sources.
    """

    def __init__(
        self, toolchain, flags=("-Oz",), link_flags=("-fuse-ld=lld",), policy=POLICY, edits=()
    ):
        self.flags, self.link_flags = [*flags], [*flags, *link_flags, "-Wl,-s"]
        self._toolchain, self._folder = toolchain, Path("measured").absolute()
        for folder in (self._folder, Path.cwd()):
            shutil.copytree(PROGRAMS / "two", folder, dirs_exist_ok=True)
            for source, text in dict(edits).items():
                (folder / source).write_text(text)
        self.modules = self._corpus().modules
        first = self.modules[0]
        made_with = TrainedOn(toolchain.version, first.target, first.level, lto=first.lto or "none")
        self.policy = replace(policy, trained_on=made_with)
        self.image = self._linked()
        saved(self.policy, "policy.json")
        saved(self.policy, "alone.json")  # No ship folder checks the commands of this one.
        self.survey = self._survey()
        self.ship("ship")

    def ship(self, folder, policy=None):
        programs, chosen = ["clang", self.linker[0]], policy or self.policy
        write_ship(chosen, self.modules, Path(folder), self.linker, programs, survey=self.survey)

    def _survey(self):
        """It names no objects, so that one folder serves every build system."""
        root, clang = Path.cwd(), shutil.which("clang")

        def command(*words):
            return RecordedCommand([clang, *words], str(root), {})

        compiles = [
            ShippedCompile(source, command(*self.flags, "-c", source), str(root / source))
            for source in APP
        ]
        records, _ = source_records(root, compiles)
        link = link_record(command(*self.link_flags))
        return BuildSurvey(
            root, records, link, other_sources=[str(root / TOOL[0])], has_exact_link=True
        )

    def _corpus(self):
        clang, plan = str(self._toolchain.clang), CorpusPlan(self._toolchain)
        for source in APP:
            entry = Entry(
                str(self._folder), str(self._folder / source), (clang, *self.flags, source)
            )
            frontend = FrontendCompile(entry, Driver((clang,)), None, {})
            plan.modules.append(PlannedModule(source, "", repr(self.flags), frontend.run))
        write_corpus(self._folder / "corpus", plan, threads=1)
        return Corpus(self._folder / "corpus", self._toolchain)

    def _linked(self):
        objects = [str(self._folder / f"{module.name}.o") for module in self.modules]
        for module, path in zip(self.modules, objects, strict=True):
            share = apply(self.policy, module.facts).policy
            result = execute(module.job(share, Output.OBJECT), self._toolchain)
            assert not result.failure, result.failure
            Path(path).write_bytes(result.object)
        image, first = self._folder / "app", self.modules[0]
        asked = ["clang", "-###", *self.link_flags, *objects, "-o", image]
        self.linker = printed_jobs(succeed(*asked).stderr)[0]
        kind = linker_named(self.linker[0]).kind
        link = apply_to_link(self.policy, first.target, first.lto, kind, self.linker)
        succeed(*self.linker, *link.flags_with(self._toolchain))
        return image.read_bytes()

    def build(self, *launcher, sources=APP, output="app"):
        """Compiles each source and links, with no message, and returns the file."""
        objects = [f"{source}.o" for source in sources]
        for source, path in zip(sources, objects, strict=True):
            quietly(*launcher, "clang", *self.flags, "-c", source, "-o", path)
        quietly(*launcher, "clang", *self.link_flags, *objects, "-o", output)
        return Path(output).read_bytes()


def quietly(*words, **options):
    done = succeed(*words, **options)
    assert done.stdout + done.stderr == ""


def output_of(program):
    return subprocess.check_output([Path(program).absolute()])
