import pytest

from es.errors import InputError
from es.files import locked, read_text


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "a").write_bytes(f"a = 'é'{line_end}b{line_end}".encode(encoding))
    assert read_text(tmp_path / "a", "") == "a = 'é'\nb\n"


@pytest.mark.parametrize("data", ["café x".encode("cp1252"), "a".encode("utf-16")])
def test_what_is_not_text_is_refused_with_a_fix(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(InputError, match="is not UTF") as refusal:
        read_text(tmp_path / "a", "")
    assert refusal.value.fix == "Save it as UTF-8."


def test_a_lock_has_one_holder_until_it_is_closed(tmp_path):
    path = tmp_path / "new" / "lock"
    with locked(path), pytest.raises(BlockingIOError):
        locked(path, wait=False)
    locked(path, wait=False).close()
