"""What every compiler must do: a job gives what the source gives through ship/."""

import contextlib
import shlex
import shutil
from dataclasses import replace

import pytest

from es.compilers.base import find_compiler, supported
from es.distributed.local import LocalPool
from es.errors import EsError, InputError
from es.policy.file import policy_from_json, policy_text, policy_to_json
from es.policy.names import Decisions
from es.policy.options import COMPILERS, BuildStep, option_table
from es.policy.policy import Policy
from es.project.linker import LinkRunner
from es.project.project import Project
from es.recording.proof import prove
from es.runs.runner import JobRunner
from es.ship.ship import write_ship
from es.workflows.shrink.survey import recorded_survey
from tests.recording.support import recorded, shell
from tests.ship.launcher.support import PROGRAMS

SOURCES = ["src/main.c", "src/util.c", "checksum.c"]
# How each compiler's users build for size: the flags of a compile, and those of the link.
FLAGS = {
    "clang": ("-Oz -ffunction-sections", "-fuse-ld=lld -Wl,--gc-sections -Wl,-s"),
    "gcc": ("-Os -ffunction-sections", "-Wl,--gc-sections -Wl,-s"),
}


class Sample:
    """A small program whose build was recorded, as es_shrink records one."""

    def __init__(self, compiler, lto, folder, pool):
        self.compiler, self._folder = compiler, folder
        self._flags = f"{FLAGS[compiler.name][0]} {'-flto' if lto else ''}"
        shutil.copytree(PROGRAMS / "two", folder)
        with contextlib.chdir(folder):
            self._build = build = recorded("sh", "-ec", self._script(""))
            proof = prove(build.recording, build.artifact(None), compiler, JobRunner(pool), 1)
        self._proof = proof
        linker = LinkRunner(compiler, proof.link)
        self.project = Project(proof.modules.corpus.modules, JobRunner(pool), linker)

    def _script(self, launcher):
        driver = f"{launcher} {shlex.quote(str(self.compiler.path))} {self._flags}"
        compiles = [f"{driver} -c {source} -o {source}.o" for source in SOURCES]
        objects = " ".join(f"{source}.o" for source in SOURCES)
        return "\n".join([*compiles, f"{driver} {FLAGS[self.compiler.name][1]} {objects} -o app"])

    def conforms(self, **changes):
        """Builds both ways, and returns the image. Objects for LTO hold no code to compare."""
        policy = replace(self.project.blank_policy, **changes)
        build = self.project.build(policy)
        assert not build.failures
        with contextlib.chdir(self._folder):
            survey = recorded_survey(self._build, self._proof, 1)
        words = self._proof.link.linker_words()
        write_ship(policy, self.project.modules, self._folder / "ship", words, survey=survey)
        assert shell(self._script("ship/cc") + " 2>&1", self._folder) == ""
        if not build.link.is_lto:
            shipped = {(self._folder / f"{source}.o").read_bytes() for source in SOURCES}
            assert set(build.link.objects.values()) == shipped
        assert build.image == (self._folder / "app").read_bytes()
        return build.image

    def shipped_text(self):
        files = (path for path in (self._folder / "ship").rglob("*") if path.is_file())
        return "".join(path.read_text() for path in files)


@pytest.fixture(scope="module", params=COMPILERS)
def compiler(request, toolchain):
    return toolchain if request.param == toolchain.name else find_compiler(request.param)


@pytest.fixture(scope="module", params=[None, "full"], ids=["no LTO", "LTO"])
def sample(request, compiler, tmp_path_factory):
    with LocalPool(compiler, 2) as pool:
        yield Sample(compiler, request.param, tmp_path_factory.mktemp("conform") / "app", pool)


def test_the_plain_policy(sample):
    assert sample.conforms() == sample.project.baseline.image


@pytest.mark.parametrize("step", BuildStep, ids=lambda step: step.name)
def test_the_options_of_a_step(sample, step):
    project, table = sample.project, sample.compiler.options
    offered = table.offered(project.modules[0].target, project.lto, project.linker_kind)
    if step is BuildStep.LTO and not project.lto:
        offered = list(table.rows.values())
    rows = supported([o for o in offered if o.step is step], sample.compiler, project.lto)
    if not rows:
        pytest.skip("no option of this step acts on such a build")
    image = sample.conforms(options={option.name: option.values[-1] for option in rows})
    if step is BuildStep.LINK_LEVEL:  # So small a program is the same at every such level.
        words = {word for option in rows for word in option.words(option.values[-1])}
        assert all(word in sample.shipped_text() for word in words)
    else:
        assert image != project.baseline.image


def test_attributes(sample):
    project = sample.project
    names = frozenset(sample.compiler.options.offered_attributes(project.modules[0].target))
    image = sample.conforms(attributes=dict.fromkeys(project.catalog.linkage, names))
    assert image != project.baseline.image


def test_decisions_by_callee(sample):
    functions = sample.project.catalog.linkage
    images = {
        sample.conforms(decisions=Decisions(dict.fromkeys(functions, inline)))
        for inline in (True, False)
    }
    assert len(images) == 2


def test_modules_and_jobs_name_their_compiler_and_a_worker_takes_them(sample):
    for module in sample.project.modules:
        assert module.compiler == sample.compiler
        assert module.job().compiler == sample.compiler.name
        sample.compiler.allow_list().check(module.job().flags)
    with pytest.raises(InputError, match="allow-list"):
        sample.compiler.allow_list().check((*module.job().flags, "-fplugin=any.so"))


def test_a_pool_refuses_another_compilers_job(sample):
    job = replace(sample.project.modules[0].job(), compiler="other")
    with pytest.raises(EsError, match="A job for other"):
        sample.project.runner.pool.run([job])


@pytest.mark.parametrize("name", COMPILERS)
def test_a_stored_policy_is_held_to_its_compilers_table(name):
    option = next(iter(option_table(name).rows.values()))
    policy = Policy(options={option.name: option.values[0]}, compiler=name)
    document = policy_to_json(policy)
    assert policy_from_json(document, "p") == policy
    assert ('"compiler"' in policy_text(policy)) == (name != "clang")
    with pytest.raises(InputError, match="not an option that this version knows"):
        policy_from_json({**document, "options": {"load": "any.so"}}, "p")
    with pytest.raises(InputError, match="not a compiler that this version knows"):
        policy_from_json({**document, "compiler": "os.path"}, "p")
