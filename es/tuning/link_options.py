"""What the link could save without any tuning. Users should hear of that first."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from es.compiler.flags import FlagEdits
from es.compiler.job import Output
from es.errors import InputError
from es.tuning.budget import Budget
from es.tuning.builder import Builder

_WORTH_TELLING = 0.01
_LINKER_FLAGS = ("--gc-sections", "--icf=all")
_EDITS = FlagEdits(add=("-emit-llvm-bc", "-flto=full", "-flto-unit"), delete=("-emit-obj",))


def unused_options(builder: Builder, budget: Budget) -> dict[str, int]:
    """The baseline's size under each option that would shrink it. Any that fails is left out."""
    baseline, has_own_link = builder.baseline, bool(builder.judge.linker.command)
    objects = builder.objects(baseline.parts)
    # Joined objects have no entry point, so garbage collection or LTO would leave nothing.
    flags = _LINKER_FLAGS if has_own_link else _LINKER_FLAGS[1:]
    sizes = {f"-Wl,{flag}": _size(builder, objects, [flag]) for flag in flags}
    if has_own_link and baseline.link_calls is None and budget.allows(len(builder.open)):
        sizes["-flto"] = _size(builder, objects | _as_bitcode(builder), [])
    limit = (1 - _WORTH_TELLING) * baseline.total
    return {option: size for option, size in sizes.items() if size and size <= limit}


def _as_bitcode(builder: Builder) -> dict[str, bytes]:
    modules = [builder.catalog.modules[index] for index in builder.open]
    jobs = [module.job(outputs=Output.OBJECT) for module in modules]
    jobs = [replace(job, flags=_EDITS.apply(job.flags)) for job in jobs]
    results = builder.runner.run(list(zip(modules, jobs, strict=True)))
    return {m.name: r.object for m, r in zip(modules, results, strict=True) if not r.failure}


def _size(builder: Builder, objects: Mapping[str, bytes], flags: list[str]) -> int | None:
    with contextlib.suppress(InputError), builder.judge.linked(objects, flags) as (image, _):
        return builder.judge.size(image)
    return None
