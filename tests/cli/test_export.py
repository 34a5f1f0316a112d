import os

import pytest

from tests.support import run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--output_path=out"], "--format must be given"),
        (["--format=onnx", "--output_path=out"], "--format ship"),
        (["--format=plugin", "--output_path=out", "--policy=none.json"], "none.json"),
        (["--format=plugin", "--output_path=taken", "--policy=compiler"], "is a file"),
        (["--format=plugin", "--output_path=taken/out", "--policy=compiler"], "Cannot make"),
        (["--format=plugin", "--output_path=out", "--policy=compiler"], "ES_INLINER_PLUGIN=0"),
    ],
)
def test_bad_input_gets_one_message(toolchain, tmp_path, arguments, said):
    (tmp_path / "taken").write_text("mine")
    environment = {**os.environ, "ES_INLINER_PLUGIN": "0"}
    arguments = [*arguments, f"--clang_path={toolchain.clang}"]
    done = run("es_export", *arguments, expect=2, cwd=tmp_path, env=environment)
    assert said in done.stderr and not done.stdout
    assert (tmp_path / "taken").read_text() == "mine"
