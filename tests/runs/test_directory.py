import pytest

from es.runs.directory import METRICS_FILE, Checkpoint, RunDirectory, read_metrics

LINE = len(b'{"step": 0}\n')


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (lambda data: data[:-4], [0, 1, 2]),
        (lambda data: data[:-4] + bytes(4), [0, 1, 2]),
        (lambda data: data[: LINE + 3] + bytes(LINE) + data[2 * LINE + 3 :], [0, 3]),
        (lambda data: bytes(len(data)), []),
        (lambda data: data + b'{"step": 4}\n{"st', [0, 1, 2, 3]),
    ],
    ids=["cut", "end zeroed", "middle zeroed", "all zeroed", "past the checkpoint"],
)
def test_a_run_resumes_with_what_is_left_of_its_metrics(tmp_path, damage, kept):
    with RunDirectory(tmp_path, {}) as directory:
        for step in range(4):
            directory.record({"step": step})
        directory.save(Checkpoint({"step": 3}))
    (tmp_path / METRICS_FILE).write_bytes(damage((tmp_path / METRICS_FILE).read_bytes()))
    with RunDirectory(tmp_path, {}) as directory:
        assert directory.resume().values == {"step": 3}
        directory.record({"step": 4})
    assert [line["step"] for line in read_metrics(tmp_path)] == [*kept, 4]
