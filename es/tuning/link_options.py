"""What the link could save without any tuning. Users should hear of that first."""

import contextlib
from dataclasses import replace

from es.compiler.flags import FlagEdits
from es.compiler.job import Output
from es.errors import InputError
from es.tuning.builder import Builder
from es.tuning.judge import Link

_WORTH_TELLING = 0.01
_LINKER_FLAGS = ("--gc-sections", "--icf=all")
_EDITS = FlagEdits(add=("-emit-llvm-bc", "-flto=full", "-flto-unit"), delete=("-emit-obj",))


def unused_options(builder: Builder, may_compile: bool) -> dict[str, int]:
    """The baseline's size under each option that would shrink it. Any that fails is left out."""
    baseline, has_own_link = builder.baseline, bool(builder.judge.linker.command)
    # Joined objects have no entry point, so garbage collection or LTO would leave nothing.
    flags = _LINKER_FLAGS if has_own_link else _LINKER_FLAGS[1:]
    sizes = {f"-Wl,{flag}": _size(builder, baseline.link.with_flags(flag)) for flag in flags}
    if has_own_link and not builder.is_lto and may_compile:
        sizes["-flto"] = _size(builder, Link({**baseline.link.objects, **_as_bitcode(builder)}))
    limit = (1 - _WORTH_TELLING) * baseline.total
    return {option: size for option, size in sizes.items() if size and size <= limit}


def _as_bitcode(builder: Builder) -> dict[str, bytes]:
    modules = [builder.catalog.modules[index] for index in builder.open]
    jobs = [module.job(outputs=Output.OBJECT) for module in modules]
    jobs = [replace(job, flags=_EDITS.apply(job.flags)) for job in jobs]
    results = builder.runner.run(list(zip(modules, jobs, strict=True)))
    return {m.name: r.object for m, r in zip(modules, results, strict=True) if not r.failure}


def _size(builder: Builder, link: Link) -> int | None:
    with contextlib.suppress(InputError), builder.judge.linked(link) as image:
        return builder.judge.size(image.path)
    return None
