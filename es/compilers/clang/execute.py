"""One job in, one result out."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from es.binaries import lto
from es.binaries.elf import is_elf
from es.binaries.image_size import image_bytes
from es.binaries.sizes import object_sizes
from es.binaries.symbols import with_plain_names
from es.compilers.clang import remarks
from es.compilers.clang.allocation import AllocationChannels
from es.compilers.clang.answers import (
    AnswerLog,
    network_answerer,
    replay_answerer,
    sampling_answerer,
)
from es.compilers.clang.apply import Application
from es.compilers.clang.channel import INLINER, Answerer, ChannelError
from es.compilers.clang.episode import Episode
from es.compilers.clang.facts import facts_of
from es.compilers.clang.installation import Installation
from es.compilers.clang.plugin.build import Plugin, compile_flags, find_plugin, require_plugin
from es.compilers.clang.plugin.settings import PluginSettings
from es.compilers.clang.plugin.trace import EMPTY_TRACE, read_trace
from es.errors import InputError
from es.jobs import Failure, FailureKind, Job, ObjectSizes, Observations, Output, Result
from es.linkers.linker import is_elf_target
from es.policy.file import write_policy
from es.policy.policy import INLINING
from es.processes.limited import LimitedProcess, run_tool
from es.processes.programs import is_script

_MODULE, _INDEX, _OBJECT = "module.bc", "module.thinlto.bc", "module.o"
_REMARKS, _STACK, _ATTRIBUTES = "remarks.yaml", "stack.su", "attributes.csv"
_NO_OBJECT = "the compiler wrote no object"
_SETTINGS, _TRACE = "plugin.settings", "plugin.trace"

# The compilers, by identity, that were seen to ignore -fpass-plugin beside -fthinlto-index.
_ignore_plugin_with_index: set[str] = set()


def execute(job: Job, toolchain: Installation, scratch: Path | None = None) -> Result:
    """Runs the job in a private folder under `scratch`. A failed compile is a result."""
    with tempfile.TemporaryDirectory(prefix="es-job-", dir=scratch) as name:
        directory = Path(name)
        (directory / _MODULE).symlink_to(job.module.path)
        if job.thinlto_index:
            (directory / _INDEX).symlink_to(job.thinlto_index.path)
        try:
            return _JobRun(job, toolchain, directory).result()
        except InputError as error:
            return Result(failure=Failure(FailureKind.UNSUPPORTED, str(error)))
        except ChannelError as error:
            return Result(failure=Failure(FailureKind.COMPILE_ERROR, str(error)))


def bitcode_command(
    clang: Path,
    flags: Sequence[str],
    module: str,
    output: str,
    index: str | None = None,
) -> list[str]:
    """The command that compiles a file of IR with `-cc1` flags, and any ThinLTO index."""
    command = [str(clang), *flags, "-x", "ir", module, "-o", output]
    command.append("-fno-caret-diagnostics")  # Or clang quotes the bitcode as if it were source.
    if index:
        command += [f"-fthinlto-index={index}", "-mllvm", "-thinlto-assume-merged"]
    return command


def reproducer(job: Job, toolchain: Installation, folder: Path) -> list[str]:
    """Writes the job's inputs and policy to `folder`, and returns the command that repeats it."""
    for blob, name in zip(job.inputs, (_MODULE, _INDEX), strict=False):
        shutil.copyfile(blob.path, folder / name)
    command = plain_command(job, toolchain)
    if job.policy.is_compiler:
        return command
    write_policy(job.policy, folder / "policy.json")
    return ["es_cc", "--policy", "policy.json", "--source", job.source, *command]


def plain_command(job: Job, toolchain: Installation) -> list[str]:
    """The job's command without its policy, for a folder that holds its inputs."""
    index = _INDEX if job.thinlto_index else None
    command = bitcode_command(toolchain.clang, job.flags, _MODULE, _OBJECT, index)
    if Output.STACK_FRAMES in job.outputs:
        command += ["-stack-usage-file", _STACK]
    return command


def _readable(failure: Failure, source: str) -> Failure:
    """Names the source in place of a line of the bitcode, and functions as people write them."""
    place = rf"(?m)^{re.escape(_MODULE)}:\d+:\d+"
    message = re.sub(place, lambda _: source or _MODULE, with_plain_names(failure.message))
    return replace(failure, message=message)


class _JobRun:
    """One job's compile, by the plugin, the channel or the compiler's own inliner."""

    def __init__(self, job: Job, toolchain: Installation, directory: Path) -> None:
        self._job, self._toolchain, self._directory = job, toolchain, directory
        self._facts = facts = facts_of(job, toolchain)
        self._application = Application(job.policy, facts)
        self._command = plain_command(replace(job, flags=self._application.cc1_flags), toolchain)
        self._before_link = bool(self._application.lto_to_come)
        self._sites = Output.CALL_SITES in job.outputs
        self._process: LimitedProcess | None = None
        # Only ELF objects give the size of each function. For the rest, remarks count instructions.
        self._counted = Output.FUNCTION_SIZES in job.outputs and not is_elf_target(facts.target)

    def result(self) -> Result:
        result = self._with_allocators() if self._job.policy.allocators else self._compile()
        if result.failure:
            return replace(result, failure=_readable(result.failure, self._job.source))
        return self._with_outputs(result)

    def _with_allocators(self) -> Result:
        """The job's problem says whose questions the result counts and shows."""
        job, stop = self._job, self._stop_compiler
        records = Output.OBSERVATIONS in job.outputs
        with AllocationChannels(
            job.policy.allocators, self._directory, stop, job.problem, records, job.sampling_seed
        ) as served:
            self._command += served.flags
            result = self._compile()
        if not (answerer := served.answerers.get(job.problem)):
            return result
        seen = Observations(answerer.columns, answerer.record) if records else None
        return replace(result, decision_count=answerer.count, trajectory=b"", observations=seen)

    def _stop_compiler(self) -> None:
        if self._process:
            self._process.kill()

    def _compile(self) -> Result:
        job, policy = self._job, self._job.policy
        if job.replay is not None:
            return self._over_channel(replay_answerer(job.replay), self._flags(by_name=False))
        if policy.network and job.sampling_seed is not None and job.problem == INLINING:
            sampler = sampling_answerer(policy.network, job.sampling_seed)
            return self._over_channel(sampler, self._flags(by_name=True))
        if (plugin := self._plugin()) and (result := self._with_plugin(plugin)):
            return result
        if policy.decisions.pairs:
            raise InputError(
                f"Decisions by caller need the pass plugin, which clang {self._toolchain.version} "
                "does not run on a module with a ThinLTO index. Use decisions by callee, or make "
                "the corpus from the build's compile_commands.json."
            )
        flags = self._flags(by_name=True)
        if policy.network:
            return self._over_channel(network_answerer(policy.network), flags)
        if self._counted or self._sites:
            flags += remarks.record_flags(_REMARKS, False, count_instructions=self._counted)
        result = self._run([*self._command, *flags])
        record = self._side_file(_REMARKS) if self._sites else ""
        return replace(result, call_sites=remarks.compiler_call_sites(record))

    def _flags(self, by_name: bool) -> list[str]:
        """The policy's flags. Without `by_name`, the plugin or a replay makes the decisions."""
        side_file = self._directory / _ATTRIBUTES
        return self._application.prepare(side_file, with_plugin=not by_name, from_bitcode=True)

    def _plugin(self) -> Plugin | None:
        """The plugin, where the job needs it or runs faster with it."""
        policy, toolchain = self._job.policy, self._toolchain
        if self._job.thinlto_index and toolchain.identity in _ignore_plugin_with_index:
            return None
        if policy.decisions.pairs or policy.reads_link:
            return require_plugin(toolchain)
        # Only the plugin leaves the marks from which a link knows local functions' sources.
        # Decisions by callee alone go to the link as attributes, as they do in a real build.
        marks = self._before_link and self._sites and not policy.decisions
        # A script may hide any compiler, so speed alone does not justify a build for it.
        faster = policy.network and not is_script(toolchain.clang)
        return find_plugin(toolchain) if self._application.needs_plugin or marks or faster else None

    def _with_plugin(self, plugin: Plugin) -> Result | None:
        """None if the compiler ignores the plugin for this kind of module."""
        job = self._job
        plugin.require_features(job.policy)
        settings = PluginSettings(
            job.policy,
            # The channel leaves nothing alone, and as a fallback it must give equal results.
            guarded=self._before_link or bool(job.policy.decisions.pairs),
            all_levels=True,
            source=job.source,
            trace=_TRACE,
            trace_sites=self._sites,
            trace_rows=Output.OBSERVATIONS in job.outputs,
        )
        command = [*self._command, *self._flags(by_name=False), *compile_flags(plugin.path)]
        if self._counted and not job.policy.network:
            command += remarks.record_flags(_REMARKS, over_channel=False, count_instructions=True)
        result = self._run(settings.handed_to(command, self._directory / _SETTINGS))
        if result.failure:
            return result
        trace = read_trace(self._directory / _TRACE)
        if trace is None and job.thinlto_index and self._facts.level != "O0":
            _ignore_plugin_with_index.add(plugin.toolchain.identity)
            return None
        trace = trace or EMPTY_TRACE
        seen = trace.observations if job.policy.network else None
        return self._with_answers(replace(result, call_sites=trace.sites), trace.answers, seen)

    def _over_channel(self, answerer: Answerer, flags: list[str]) -> Result:
        command, recorder = [*self._command, *flags], AnswerLog(answerer)
        if self._sites:
            command += remarks.record_flags(_REMARKS, over_channel=True)
        with Episode(command, INLINER, self._directory, self._job.cpu_seconds) as episode:
            self._process = episode.process
            ended = episode.serve(recorder)
        result, seen = Result(None, ended.failure, ended.cpu_seconds), recorder.observations
        if self._sites and not ended.failure:
            sites = remarks.channel_call_sites(self._side_file(_REMARKS), seen)
            result = replace(result, call_sites=sites)
        return self._with_answers(result, bytes(recorder.trajectory), seen)

    def _run(self, command: list[str]) -> Result:
        with LimitedProcess(command, self._directory, self._job.cpu_seconds) as process:
            self._process = process
            ended = process.wait()
        return Result(failure=ended.failure, cpu_seconds=ended.cpu_seconds)

    def _with_answers(self, result: Result, answers: bytes, seen: Observations | None) -> Result:
        trajectory = answers if Output.TRAJECTORY in self._job.outputs else b""
        seen = seen if Output.OBSERVATIONS in self._job.outputs else None
        return replace(
            result, decision_count=len(answers), trajectory=trajectory, observations=seen
        )

    def _with_outputs(self, result: Result) -> Result:
        job, output = self._job, self._directory / _OBJECT
        data = output.read_bytes() if output.exists() else b""
        if not data:
            return Result(failure=Failure(FailureKind.COMPILE_ERROR, _NO_OBJECT))
        if is_elf(data):
            sizes = object_sizes(data, Output.FUNCTION_SIZES in job.outputs)
        elif lto.is_bitcode(data):
            sizes = ObjectSizes(0)  # Under LTO there is no code before the link.
        else:
            functions = remarks.estimated_function_sizes(self._side_file(_REMARKS))
            sizes = ObjectSizes(file_text_bytes(output, self._toolchain), functions=functions)
        frames = re.findall(r"([^:\n]+)\t(\d+)\t", self._side_file(_STACK))
        return replace(
            result,
            sizes=sizes,
            stack_frames={name: int(size) for name, size in frames},
            object=data if Output.OBJECT in job.outputs else b"",
        )

    def _side_file(self, name: str) -> str:
        path = self._directory / name
        return path.read_text("utf-8", errors="replace") if path.exists() else ""


def file_text_bytes(path: Path, toolchain: Installation) -> int:
    """The size of the code, as `image_bytes` counts it. Only COFF needs `llvm-size`."""
    if (size := image_bytes(path.read_bytes())) is not None:
        return size
    llvm_size = toolchain.tool("llvm-size")
    if llvm_size is None:
        raise InputError("Measuring this target's files needs llvm-size. Put LLVM's tools on PATH.")
    done = run_tool([llvm_size, "-B", path])
    found = re.search(rb"^\s*(\d+)\s", done.stdout, re.MULTILINE)
    if found is None:
        said = done.stderr.decode(errors="replace").strip()
        raise InputError(f"llvm-size cannot measure {path.name}: {said}")
    return int(found[1])
