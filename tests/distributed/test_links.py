"""Link jobs on each kind of pool, and the links that a worker refuses."""

import subprocess
from dataclasses import replace

import pytest

from es.distributed.remote.pool import RemotePool
from es.errors import InputError
from es.jobs import Blob
from tests.distributed.daemon.test_server import uploaded
from tests.distributed.support import Daemon, comparable, local_cluster
from tests.link_support import compiled, link_job, written


@pytest.fixture(scope="module")
def link(toolchain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("link")
    return link_job(toolchain, folder, saves_objects=True, remark_passes="^inline$")


@pytest.fixture(scope="module")
def expected(pool, link):
    return comparable(pool.submit_link(link).result())


@pytest.fixture(scope="module")
def remote(toolchain, tmp_path_factory):
    """One worker for all refusals. It has no sandbox, so its own checks must do the work."""
    folder = tmp_path_factory.mktemp("worker")
    with (
        Daemon(folder, toolchain.clang, "--slots=1", "--sandbox=off") as daemon,
        RemotePool(toolchain, [daemon.address]) as pool,
    ):
        yield pool


def with_more(link, *arguments, files=()):
    return replace(link, arguments=(*link.arguments, *arguments), files=(*link.files, *files))


def test_a_job_gives_the_image_that_lld_gives_by_hand(toolchain, link, expected):
    folder = link.inputs[0].path.parent
    words = [toolchain.tool("ld.lld"), *link.arguments, "-o", "by-hand"]
    subprocess.run(words, cwd=folder, check=True)
    assert expected.object == (folder / "by-hand").read_bytes()
    objects, remarks = expected.side_files.values()
    assert objects.startswith(b"\x7fELF") and b"scaled" in remarks


def test_a_worker_gives_the_same_and_is_sent_each_input_once(
    serve, toolchain, link, expected, tmp_path
):
    worker, extra = serve(), compiled(toolchain, tmp_path, "extra", "int extra;")
    with RemotePool(toolchain, [worker.address]) as pool:
        assert comparable(pool.submit_link(link).result()) == expected
        assert uploaded(worker) == sum(blob.size for blob in link.inputs)
        assert pool.submit_link(with_more(link, "extra.o", files=[extra])).result().object
    assert uploaded(worker) == sum(blob.size for blob in link.inputs) + extra[1].size


@pytest.mark.slow
def test_dask_gives_the_same_and_compares_the_linker(toolchain, link, expected, tmp_path):
    pytest.importorskip("dask.distributed", reason="the extra `dask` is not installed")
    from es.distributed.dask_pool import DaskPool

    with (
        local_cluster(tmp_path, 1) as cluster,
        DaskPool(toolchain, cluster.scheduler_address) as pool,
    ):
        with pytest.raises(InputError, match="the client's is LLD 1"):
            pool.submit_link(replace(link, linker="LLD 1")).result()
        assert comparable(pool.submit_link(link).result()) == expected


def test_a_link_that_fails_is_a_result(remote, link):
    result = remote.submit_link(replace(link, arguments=("main.o",))).result()
    assert "undefined symbol: scaled" in result.failure.message


@pytest.fixture
def refused(remote, link, expected):
    def check(job, reason):
        with pytest.raises(InputError, match=reason):
            remote.submit_link(job).result()
        assert comparable(remote.submit_link(link).result()) == expected

    return check


@pytest.mark.parametrize(
    "word",
    [
        "@words",
        "-o",
        "-oimage",
        "--output=image",
        "--Map=map",
        "--reproduce=all.tar",
        "--dependency-file=list",
        "--why-extract=list",
        "--save-temps",
        "--chroot=folder",
        "--remap-inputs=main.o=other.o",
        "--thinlto-cache-dir=cache",
        "--error-handling-script=script",
        "--load-pass-plugin=plugin.so",
        "--lto-sample-profile=profile",
        "--plugin-opt=obj-path=object",
        "--plugin-opt=-load=plugin.so",
        "--mllvm=-load=plugin.so",
        "--mllvm=-info-output-file=log",
        "--mllvm=-exec-on-ir-change=script",
        "-mllvm",
        "--entry",
        "--lto-newpm-passes=dot-cfg",
    ],
)
def test_an_argument_that_writes_or_loads_is_refused(refused, link, word):
    refused(with_more(link, word), "not on the worker's allow-list")


@pytest.mark.parametrize(
    "word",
    [
        "{outside}",
        "../secret",
        "a/../../secret",
        "--script={outside}",
        "--script==secret",
        "--version-script=../secret",
        "--library-path={outside}",
        "--library-path=$SYSROOT",
        "--library=:../secret",
        "--sysroot={outside}",
    ],
)
def test_a_path_that_leaves_the_folder_is_refused(refused, link, word, tmp_path):
    refused(with_more(link, word.format(outside=tmp_path)), "does not lie inside")


@pytest.mark.parametrize(
    "name",
    ["{outside}/a.o", "../a.o", "main.o", "main.o/a.o", "./a.o", "es-image.lto.o", "é" * 150],
)
def test_a_file_with_a_bad_name_is_refused(refused, link, name, tmp_path):
    file = name.format(outside=tmp_path), link.inputs[0]
    refused(with_more(link, files=[file]), "does not lie inside|may not be named|too long")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"INPUT(../../secret)", "names a parent folder"),
        (b'SEARCH_DIR("..") INPUT(-lsecret)', "names a parent folder"),
        (b"INCLUDE /* hidden */ other.ld", "no plain name follows"),
        (b"INCLUDE main.o", "binary file 'main.o' as a script"),
        (b"!<thin>\n", "thin archive"),
    ],
)
def test_a_script_or_archive_that_points_outside_is_refused(
    refused, link, tmp_path, content, reason
):
    refused(with_more(link, "extra", files=[written(tmp_path, "extra", content)]), reason)


def test_bitcode_that_embeds_a_file_is_refused(refused, toolchain, link, tmp_path):
    (tmp_path / "secret").write_text("swordfish")
    text = f'__asm__(".incbin \\"{tmp_path}/secret\\"");'
    file = compiled(toolchain, tmp_path, "embeds", text, "-flto")
    refused(with_more(link, "embeds.o", files=[file]), "inline assembly that may read a file")


def test_another_linker_and_an_endless_deadline_are_refused(refused, link):
    refused(replace(link, linker="LLD 1"), "Its linker is .*LLD .*, and the client's is LLD 1")
    refused(replace(link, cpu_seconds=1e9), "CPU seconds")


@pytest.mark.parametrize(
    "script",
    [
        "INPUT({outside}/secret.o)",
        "GROUP({outside}/libsecret.a)",
        "SEARCH_DIR({outside}) INPUT(-lsecret)",
        "SEARCH_DIR({outside}) INPUT(secret.o)",
        "INCLUDE {outside}/secret.ld",
        "SEARCH_DIR({outside}) INCLUDE secret.ld",
        "OUTPUT({outside}/image)",
        None,  # An object names the library.
    ],
)
def test_an_absolute_path_in_an_input_reaches_nothing(remote, toolchain, link, tmp_path, script):
    outside = tmp_path / "outside"
    compiled(toolchain, outside, "secret", "int swordfish = 1;")
    (outside / "secret.ld").write_text("swordfish = 1;")
    subprocess.run([toolchain.tool("llvm-ar"), "r", "libsecret.a", "secret.o"], cwd=outside)
    if script:
        file = written(tmp_path, "extra.o", script.format(outside=outside).encode())
    else:
        pragma = f'#pragma comment(lib, "{outside}/libsecret.a")'
        file = compiled(toolchain, tmp_path, "extra", pragma)
    job = with_more(link, "extra.o", "--undefined=swordfish", files=[file])
    result = remote.submit_link(job).result()
    assert not (outside / "image").exists()
    assert result.failure or not defines_secret(toolchain, tmp_path, result)


def defines_secret(toolchain, folder, result):
    (folder / "image").write_bytes(result.object)
    words = [toolchain.tool("llvm-nm"), "--defined-only", folder / "image"]
    return "swordfish" in subprocess.check_output(words, text=True)


def test_the_operator_can_allow_an_argument(serve, toolchain, link):
    worker = serve(allowed_flags=["--no-warnings"])
    with RemotePool(toolchain, [worker.address]) as pool:
        assert pool.submit_link(with_more(link, "--no-warnings")).result().object


def test_a_corrupt_input_is_refused(refused, link, tmp_path):
    (tmp_path / "changed").write_bytes(b"other")
    blob = Blob("0" * 64, 5, tmp_path / "changed")
    refused(with_more(link, files=[("extra.o", blob)]), "refused a link")
