import hashlib

import pytest

from es.distributed.daemon.store import Store, StoreFullError, Upload
from es.errors import InputError
from es.jobs import Blob

BLOCK = 4096


def blob_of(store, content):
    digest = hashlib.sha256(content).hexdigest()
    return Blob(digest, len(content), store.locate(digest, len(content)))


def put(store, content, keep_pinned=False):
    blob = blob_of(store, content)
    if store.pin({blob}):
        upload = Upload(store, blob)
        upload.write(content)
        upload.finish()
    if not keep_pinned:
        store.unpin({blob})
    return blob


def contents(store):
    return {path.read_bytes() for path in store.blobs.iterdir()}


def test_the_least_recently_used_goes_first_and_a_pinned_one_never(tmp_path):
    store = Store(tmp_path, 3 * BLOCK)
    put(store, b"pinned", keep_pinned=True)
    for content in (b"a", b"b", b"a", b"c"):
        put(store, content)
    assert contents(store) == {b"pinned", b"a", b"c"}
    assert store.used == 3 * BLOCK


def test_a_full_store_and_one_too_small_are_told_apart(tmp_path):
    store = Store(tmp_path, BLOCK)
    first = put(store, b"a", keep_pinned=True)
    with pytest.raises(StoreFullError):
        put(store, b"b")
    with pytest.raises(InputError, match="--store_mb"):
        put(store, bytes(BLOCK + 1))
    store.unpin({first})
    put(store, b"b")
    assert contents(store) == {b"b"}


def test_a_restart_keeps_good_files_and_sweeps_the_rest(tmp_path):
    store = Store(tmp_path, 9 * BLOCK)
    good, damaged, deleted = (put(store, content) for content in (b"a", b"b", b"c"))
    (store.scratch / "upload-half").touch()
    other = Store(tmp_path, BLOCK)
    assert other.directory != store.directory
    store.close()
    damaged.path.write_bytes(b"x")
    again = Store(tmp_path, 9 * BLOCK)
    deleted.path.unlink()
    assert again.pin({good, damaged, deleted}) == {damaged, deleted}
    assert not list(again.scratch.iterdir())


def test_a_disk_that_takes_no_write_is_a_full_store(tmp_path):
    store = Store(tmp_path, BLOCK)
    store.scratch.rmdir()
    with pytest.raises(StoreFullError, match="cannot write"):
        put(store, b"a")


def test_a_store_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--store_path"):
        Store(tmp_path / "file", BLOCK)
