"""Opening corpora, data sets and pools, and saving policies."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from es.compilers.base import Compiler
from es.compilers.clang.corpus import Clang, Corpus
from es.compilers.clang.toolchain import find_toolchain
from es.corpus.datasets import HOST, DatasetFolder, DatasetName
from es.corpus.datasets import dataset_names as dataset_names
from es.distributed.local import LocalPool, usable_cores
from es.distributed.pool import Pool
from es.errors import InputError
from es.jobs import DEFAULT_CPU_SECONDS
from es.policy.file import write_policy
from es.policy.policy import Policy
from es.report.progress import CompileProgress
from es.requests import inputs, pools
from es.requests.keywords import StrPath, as_flags
from es.workflows.session import Session


@dataclass(frozen=True)
class CompilePool(contextlib.AbstractContextManager["CompilePool"]):
    """A compiler and the place where it runs. Close it, or use it in a `with` block."""

    pool: Pool
    toolchain: Clang
    cpu_seconds: float = DEFAULT_CPU_SECONDS

    def close(self) -> None:
        self.pool.close()

    def __exit__(self, *_: object) -> None:
        self.close()


def open_pool(**pool_flags: Any) -> CompilePool:
    """This machine's cores, or what `num_workers`, `workers` or `dask_scheduler` names.

    It takes `clang_path` and the commands' other pool flags too.
    """
    values = as_flags((inputs.CLANG, *pools.POOL_FLAGS), "open_pool", pool_flags)
    toolchain = find_toolchain(values.clang_path)
    return CompilePool(pools.open_pool(values, toolchain), toolchain, values.request_deadline)


def open_corpus(path: StrPath, clang_path: StrPath | None = None) -> Corpus:
    """A folder that es_corpus or ml-compiler-opt wrote, or `dataset:NAME`."""
    return corpus_for(path, find_toolchain(Path(clang_path) if clang_path else None))


def dataset(name: str, target: str = HOST, clang_path: StrPath | None = None) -> Corpus:
    """A real project as a corpus at -Oz. The first call fetches it and keeps it in the cache."""
    toolchain = find_toolchain(Path(clang_path) if clang_path else None)
    return Corpus(
        DatasetFolder.in_cache().corpus(name, target, toolchain, usable_cores()), toolchain
    )


def save_policy(policy: Policy, path: StrPath) -> None:
    write_policy(policy, Path(path).expanduser())


def corpus_for(corpus: Corpus | StrPath, toolchain: Clang) -> Corpus:
    if isinstance(corpus, Corpus):
        require_same_compiler(corpus.toolchain, toolchain)
        return corpus
    if not str(corpus):
        raise InputError("The corpus's path is empty.", "Give a folder that es_corpus wrote.")
    path = corpus if DatasetName.spelt_by(corpus) else Path(corpus).expanduser().absolute()
    return inputs.open_corpus(str(path), toolchain)


def toolchain_for(pool: CompilePool | None, *corpora: Corpus | StrPath) -> Clang:
    """The compiler of the pool and of any open corpora, which must agree, or else the usual one."""
    known = [each.toolchain for each in (pool, *corpora) if isinstance(each, CompilePool | Corpus)]
    for other in known[1:]:
        require_same_compiler(other, known[0])
    return known[0] if known else find_toolchain()


def require_same_compiler(one: Compiler, other: Compiler) -> None:
    if one.identity != other.identity:
        raise InputError(
            f"This call is given two compilers, {one.path} and {other.path}.",
            "Use the same clang_path for the pool and for the code.",
        )


@contextlib.contextmanager
def session_on(pool: CompilePool | None, toolchain: Compiler) -> Iterator[Session]:
    """A session on the caller's pool, which stays open, or else on this machine's cores."""
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(CompileProgress())
        if not pool:
            yield Session(toolchain, stack.enter_context(LocalPool(toolchain)), progress=progress)
            return
        require_same_compiler(toolchain, pool.toolchain)
        has_workers = not isinstance(pool.pool, LocalPool)
        yield Session(toolchain, pool.pool, None, pool.cpu_seconds, progress, has_workers)
