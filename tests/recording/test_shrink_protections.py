"""es_shrink respects the links that it recorded."""

import pytest

from tests.recording.support import shell, write
from tests.support import run

FILES = {
    "store.c": """#include <stdio.h>
int cells[16];
int put(int k, int v) {
  if (k < 0) return -1;
  cells[k & 15] = v; printf("put(%d,%d) ", k, v); return cells[(k + 1) & 15];
}
int reset(int k) { return put(k, 0) + 1; }""",
    "main.c": "int reset(int); int main(int n, char **words) { return reset(n) - 1; }",
    "mock.c": """#include <stdio.h>
int __wrap_put(int k, int v) { fputs("mock", stdout); return 0; }""",
    "build.sh": """clang -Oz -ffunction-sections -c store.c main.c mock.c
clang -fuse-ld=lld -Wl,--gc-sections store.o main.o -o app
clang -fuse-ld=lld -Wl,--gc-sections,--wrap=put store.o main.o mock.o -o mocked""",
}


@pytest.mark.slow
@pytest.mark.parametrize("artifact", ["app", "mocked"])
def test_a_wrapper_still_runs_whichever_program_is_shrunk(project, artifact):
    write(project, FILES)
    flags = [f"--artifact={artifact}", "--output_path=small", "--max_builds=8", "--num_workers=1"]
    said = run("es_shrink", *flags, "--", "sh", "-e", "build.sh").stderr
    assert "Calls stay as they are for put" in said
    assert shell('PATH="$PWD/small/ship/bin:$PATH" sh -e build.sh; ./mocked') == "mock"
