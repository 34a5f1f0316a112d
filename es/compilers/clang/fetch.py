"""Fetching a pinned clang and lld from conda-forge, without root."""

import asyncio
import shutil
from collections.abc import Callable
from pathlib import Path

from es.compilers.clang.installation import (
    FETCHED_MARK,
    FETCHED_VERSION,
    fetched_clang,
    fetched_prefix,
)
from es.errors import EsError
from es.files import locked, write_atomically

_CHANNEL = "conda-forge"
# The optimizer lies in libllvm, of which clang's package would take any later patch release.
_NAMES = ("clangxx", "lld", f"libllvm{FETCHED_VERSION.partition('.')[0]}")
_PACKAGES = [f"{name}=={FETCHED_VERSION}" for name in _NAMES]


def fetch_clang(say: Callable[[str], None]) -> Path:
    """Fetches clang and returns its path. Callers at the same time share one download."""
    prefix = fetched_prefix()
    if clang := fetched_clang():
        return clang
    lock_file = prefix.with_name(f"{prefix.name}.lock")
    try:
        lock = locked(lock_file, wait=False)
    except BlockingIOError:
        say(f"Waiting for another es_toolchain, which is fetching into {prefix}.")
        lock = locked(lock_file)
    except OSError as error:
        raise EsError(
            f"Cannot write to {prefix.parent}: {error.strerror}. "
            "Name another folder in the variable ES_INLINER_CACHE."
        ) from None
    with lock:
        if fetched_clang() is None:
            say(f"Fetching clang {FETCHED_VERSION} and lld from {_CHANNEL} into {prefix}.")
            _fetch_into(prefix)
    return prefix / "bin/clang"


def _fetch_into(prefix: Path) -> None:
    try:
        install_afresh(_PACKAGES, prefix)
    except Exception as error:  # rattler's errors share no base class.
        raise EsError(
            f"Cannot fetch clang {FETCHED_VERSION} from {_CHANNEL}: {str(error).strip()}\n"
            "Run es_toolchain again, or install clang 19 or later and lld with your package "
            "manager."
        ) from None


def install_afresh(packages: list[str], prefix: Path) -> None:
    """Replaces the folder by an installation of these conda-forge packages."""
    # Packages have their prefix written into them, so the folder cannot be made elsewhere and
    # renamed. It counts as installed only once it holds the mark.
    shutil.rmtree(prefix, ignore_errors=True)
    downloads = prefix.with_name(f"{prefix.name}.downloads")
    asyncio.run(_install(packages, prefix, downloads))
    write_atomically(prefix / FETCHED_MARK, "\n".join(packages))
    shutil.rmtree(downloads, ignore_errors=True)


async def _install(packages: list[str], prefix: Path, downloads: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    records = await solve(
        [_CHANNEL],
        packages,
        gateway=Gateway(cache_dir=downloads / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
