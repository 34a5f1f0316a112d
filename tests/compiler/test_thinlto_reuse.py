from dataclasses import replace

import pytest

from es.compiler import link
from es.compiler.thinlto_reuse import ThinLtoReuse
from tests.distributed.support import comparable
from tests.link_support import TEXTS, compiled, link_job


@pytest.fixture
def compiled_modules(monkeypatch):
    """For each link from now on, how many modules ThinLTO compiled. Only those leave remarks."""
    counts = []

    class Counting(ThinLtoReuse):
        def complete(self, job, folder, objects, remarks):
            counts.append(sum(".thin." in name for name in remarks))
            return super().complete(job, folder, objects, remarks)

    monkeypatch.setattr(link, "_reuse", Counting())
    return counts


def test_only_a_changed_module_is_compiled_again(toolchain, tmp_path, compiled_modules):
    first = link_job(toolchain, tmp_path, "thin", saves_objects=True, remark_passes="^inline$")
    text = TEXTS["scale"].replace("77", "1234")
    changed = compiled(toolchain, tmp_path / "changed", "scale", text, "-flto=thin")
    second = replace(first, files=tuple({**dict(first.files), **dict([changed])}.items()))
    before, reused = (link.execute_link(job, toolchain) for job in (first, second))
    fresh = link.execute_link(replace(second, series="another"), toolchain)
    assert comparable(reused) == comparable(fresh) != comparable(before)
    assert compiled_modules == [3, 1, 3]


def test_nothing_is_reused_under_other_options(toolchain, tmp_path, compiled_modules):
    first = link_job(toolchain, tmp_path, "thin", saves_objects=True, remark_passes="^inline$")
    aligned = replace(first, arguments=(*first.arguments, "--mllvm=-align-all-functions=8"))
    before, after = (link.execute_link(job, toolchain) for job in (first, aligned))
    assert len(after.object) > len(before.object)
    assert compiled_modules == [3, 3]
