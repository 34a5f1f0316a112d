"""A small C program under LTO, and jobs that link it."""

import subprocess

from es.jobs import Blob, LinkJob
from es.linkers.identity import lld_identity

MAIN = "int scaled(int), shifted(int); volatile int port;\n"
MAIN += "void _start(void) { port = scaled(port) + shifted(port); }"
TEXTS = {
    "main": MAIN,
    "scale": "__attribute__((noinline)) int scaled(int x) { return x * 77 / (x + 3); }",
    "shift": "static int step(int x) { return x << 3; }\n"
    "__attribute__((noinline)) int shifted(int x) { return step(x) ^ step(x + 1); }",
}


def compiled(toolchain, folder, name, text, *flags):
    """A file of a link job, with its name there."""
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.c").write_text(text)
    subprocess.run([toolchain.clang, "-Oz", *flags, "-c", f"{name}.c"], cwd=folder, check=True)
    return f"{name}.o", Blob.of(folder / f"{name}.o")


def written(folder, name, content):
    (folder / name).write_bytes(content)
    return name, Blob.of(folder / name)


def link_job(toolchain, folder, mode="full", **fields):
    files = tuple(compiled(toolchain, folder, *each, f"-flto={mode}") for each in TEXTS.items())
    arguments = ("--gc-sections", *(name for name, _ in files))
    return LinkJob(lld_identity(toolchain.tool("ld.lld")), arguments, files, **fields)
