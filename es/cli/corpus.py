"""Make a corpus from a build.

Example:
  es_corpus --compile_commands build/compile_commands.json --output_path corpus
"""

from pathlib import Path

from absl import flags

from es.cli import inputs, pools
from es.cli.command import require, run_command
from es.compiler.extraction.commands import plan_commands
from es.compiler.extraction.notes import skip_lines
from es.compiler.extraction.selection import Selection
from es.compiler.extraction.store import write_corpus
from es.distributed.local import usable_cores


def _define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("compile_commands", None, "A compilation database.", values)
    flags.DEFINE_string("output_path", None, "The corpus folder.", values)
    inputs.define_clang_flag(values)
    pools.define_pool_flags(values)


def _run(values: flags.FlagValues) -> None:
    require(values, "compile_commands", "output_path")
    plan = plan_commands(Path(values.compile_commands), Selection(), values.clang_path)
    written = write_corpus(Path(values.output_path), plan, values.num_workers or usable_cores())
    print("\n".join([f"{written.made + written.unchanged} modules", *skip_lines(plan.skipped)]))


def main() -> None:
    run_command(__doc__, _define, _run)
