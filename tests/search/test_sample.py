"""A large program's options are searched on a sample of its modules."""

import pytest

from es.runs.budget import Budget
from es.search.options import sample

pytestmark = pytest.mark.slow

TEXT = """extern int out(int, int);
int step{n}(int* values, int count) {{
  int sum = {n};
  for (int i = 0; i < count; ++i) sum += values[i] > 3 ? out(values[i], 2 * i) : out(sum, i);
  return sum;
}}
"""


@pytest.fixture
def corpus(project, monkeypatch):
    monkeypatch.setattr(sample, "LEAST_MODULES", 10)
    monkeypatch.setattr(sample, "LEAST_BYTES", 100)
    monkeypatch.setattr(sample, "_PARTS", 2)
    return project({f"file{n}.c": TEXT.format(n=n) for n in range(10)})


def test_the_whole_confirms_the_sample_and_a_resumed_run_ends_alike(corpus, tune, tmp_path):
    budget, settings = Budget(max_builds=12), {"levers": ("options",)}
    whole = tune(corpus, budget, **settings)
    state = whole.view.states["options"]
    assert 0 < state.on_sample.observations[0].size < 0.6 * whole.project.baseline.linked_bytes
    assert len(state.on_sample.observations) > 1 and whole.meter.builds <= 12
    rebuilt = whole.project.build(whole.policy).linked_bytes
    assert rebuilt == whole.written.linked_bytes < whole.project.baseline.linked_bytes

    tune(corpus, budget, tmp_path / "out", rounds=2, **settings)
    assert tune(corpus, budget, tmp_path / "out", **settings).policy == whole.policy


def test_a_small_program_has_no_sample(corpus, engine_for, monkeypatch):
    monkeypatch.setattr(sample, "LEAST_MODULES", 11)
    assert sample.sample_of(engine_for(corpus), seed=0) is None
