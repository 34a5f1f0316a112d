"""Flags that say where jobs run, and opening that pool."""

from absl import flags

from es.compiler.job import DEFAULT_CPU_SECONDS
from es.compiler.toolchain import Toolchain
from es.distributed.local import LocalPool
from es.distributed.pool import Pool


def define_pool_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer(
        "num_workers",
        None,
        "Compile on this many local cores; by default, on all that may be used.",
        lower_bound=1,
        flag_values=values,
    )
    flags.DEFINE_float(
        "request_deadline",
        DEFAULT_CPU_SECONDS,
        "CPU seconds that one compile may take.",
        lower_bound=0.01,
        upper_bound=1e6,
        flag_values=values,
    )


def open_pool(values: flags.FlagValues, toolchain: Toolchain) -> Pool:
    return LocalPool(toolchain, values.num_workers)
