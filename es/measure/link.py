"""Real links, which give every verdict."""

import contextlib
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from es.compiler.elf import is_elf
from es.compiler.execute import file_text_bytes
from es.compiler.toolchain import HOW_TO_GET_CLANG, Toolchain
from es.errors import InputError

# Joins objects that need not make a whole program, and keeps every function.
_JOIN = (
    "--unresolved-symbols=ignore-all",
    "--allow-multiple-definition",
    "--noinhibit-exec",
    "--entry=0",
    "--threads=1",
)
_EXAMPLE = "--link_command 'clang++ -Wl,--gc-sections {objects} -o {output}'"


class LinkError(InputError):
    """The link failed; the message holds the linker's own output."""


@dataclass(frozen=True)
class Linker:
    """`command` is the user's shell command, with `{objects}` and `{output}`; by default, lld."""

    toolchain: Toolchain
    command: str | None = None

    def __post_init__(self) -> None:
        if self.command and not ("{objects}" in self.command and "{output}" in self.command):
            raise InputError(f"--link_command needs {{objects}} and {{output}}, as in {_EXAMPLE}.")

    def size(self, objects: Mapping[str, bytes], flags: Sequence[str] = ()) -> int:
        with self.linked(objects, flags) as image:
            return file_text_bytes(image, self.toolchain)

    @contextlib.contextmanager
    def linked(self, objects: Mapping[str, bytes], flags: Sequence[str] = ()) -> Iterator[Path]:
        """Links objects, given by module name, with more `flags` for lld; yields the image."""
        with tempfile.TemporaryDirectory(prefix="es-link-") as scratch:
            paths = [_write(Path(scratch, "objects"), name, data) for name, data in objects.items()]
            output = Path(scratch, "image")
            if self.command:
                script = self.command.replace("{objects}", '"$@"')
                script = script.replace("{output}", shlex.quote(str(output)))
                command = ["/bin/sh", "-c", script, "sh", *paths, *(f"-Wl,{f}" for f in flags)]
            else:
                listing = Path(scratch, "objects.txt")
                listing.write_text("\n".join(map(_quoted_for_lld, paths)))
                command = [self._lld(objects), *_JOIN, *flags, f"@{listing}", "-o", str(output)]
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, check=False
            )
            if done.returncode or not output.exists():
                said = (done.stdout + done.stderr).decode(errors="replace").strip()[:4000]
                raise LinkError(
                    f"The link failed ({self.command or 'ld.lld'}):\n"
                    f"{said or 'It wrote no {output}.'}\nGive a link that works, as in {_EXAMPLE}."
                )
            yield output

    def _lld(self, objects: Mapping[str, bytes]) -> str:
        if not all(is_elf(data) or data.startswith(b"BC") for data in objects.values()):
            raise InputError(f"Only ELF objects are joined by default. Give yours: {_EXAMPLE}.")
        lld = self.toolchain.tool("ld.lld")
        if lld is None:
            raise InputError(f"Linked sizes need ld.lld, or a --link_command. {HOW_TO_GET_CLANG}")
        return str(lld)


def _write(directory: Path, name: str, data: bytes) -> str:
    # The module's name is kept, since linker scripts may choose by file name.
    path = directory / (name if name.endswith(".o") else f"{name}.o")
    path.parent.mkdir(parents=True, exist_ok=True)
    while path.exists():
        path = path.with_name(f"_{path.name}")
    path.write_bytes(data)
    return str(path)


def _quoted_for_lld(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'
