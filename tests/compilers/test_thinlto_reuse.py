import subprocess
from dataclasses import replace

import pytest

from es.jobs import Blob
from es.linkers import execute as link
from es.linkers.thinlto_reuse import ThinLtoReuse
from tests.distributed.support import comparable
from tests.link_support import TEXTS, compiled, link_job


@pytest.fixture
def compiled_modules(monkeypatch):
    """For each link from now on, how many modules ThinLTO compiled. Only those leave remarks."""
    counts = []

    class Counting(ThinLtoReuse):
        def complete(self, folder, left):
            counts.append(sum(".thin." in name for name in left.remarks))
            return super().complete(folder, left)

    monkeypatch.setattr(link, "_reuse", Counting())
    return counts


@pytest.fixture
def first(toolchain, tmp_path):
    return link_job(toolchain, tmp_path, "thin", saves_objects=True, remark_passes="^inline$")


def with_files(job, *files):
    return replace(job, files=tuple({**dict(job.files), **dict(files)}.items()))


def with_factor(toolchain, folder, job, factor):
    text = TEXTS["scale"].replace("77", str(factor))
    return with_files(job, compiled(toolchain, folder / str(factor), "scale", text, "-flto=thin"))


def test_a_job_holds_the_objects_that_lld_saves_without_a_cache(toolchain, tmp_path, first):
    words = [toolchain.tool("ld.lld"), *first.arguments, "--save-temps=prelink", "-o", "image"]
    subprocess.run(words, cwd=tmp_path, check=True)
    saved = sorted(path.read_bytes() for path in tmp_path.glob("image.lto*.o"))
    assert len(saved) >= 3 and all(saved)
    for _ in ("cold", "warm"):
        files = link.execute_link(first, toolchain.tool("ld.lld")).side_files
        assert [content for name, content in files.items() if name.endswith(".o")] == saved


def test_only_a_changed_module_is_compiled_again(toolchain, tmp_path, first, compiled_modules):
    jobs = [first, *(with_factor(toolchain, tmp_path, first, n) for n in (1234, 5678))]
    before, _, reused = (link.execute_link(job, toolchain.tool("ld.lld")) for job in jobs)
    fresh = link.execute_link(replace(jobs[-1], series="another"), toolchain.tool("ld.lld"))
    assert comparable(reused) == comparable(fresh) != comparable(before)
    assert compiled_modules == [3, 1, 1, 3]


def test_sources_of_one_name_are_always_compiled(toolchain, tmp_path, first, compiled_modules):
    namesake = compiled(toolchain, tmp_path / "other", "scale", "int other;", "-flto=thin")[1]
    job = with_files(replace(first, arguments=(*first.arguments, "b.o")), ("b.o", namesake))
    jobs = [job, with_factor(toolchain, tmp_path, job, 1234)]
    _, reused = (link.execute_link(each, toolchain.tool("ld.lld")) for each in jobs)
    fresh = link.execute_link(replace(jobs[-1], series="another"), toolchain.tool("ld.lld"))
    assert comparable(reused) == comparable(fresh)
    assert compiled_modules == [4, 2, 4]


def test_a_link_that_takes_other_members_of_an_archive_starts_afresh(toolchain, tmp_path, first):
    subprocess.run([toolchain.tool("llvm-ar"), "rc", "a.a", "scale.o", "shift.o"], cwd=tmp_path)
    both = replace(first, arguments=("main.o", "a.a"))
    both = with_files(both, ("a.a", Blob.of(tmp_path / "a.a")))
    text = TEXTS["main"].replace("scaled(port) + ", "")
    one = with_files(both, compiled(toolchain, tmp_path / "one", "main", text, "-flto=thin"))
    _, after = (link.execute_link(job, toolchain.tool("ld.lld")) for job in (both, one))
    fresh = link.execute_link(replace(one, series="another"), toolchain.tool("ld.lld"))
    assert comparable(after) == comparable(fresh)


def test_nothing_is_reused_under_other_options(toolchain, first, compiled_modules):
    aligned = replace(first, arguments=(*first.arguments, "--mllvm=-align-all-functions=8"))
    before, after = (link.execute_link(job, toolchain.tool("ld.lld")) for job in (first, aligned))
    assert len(after.object) > len(before.object)
    assert compiled_modules == [3, 3]
