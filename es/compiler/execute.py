"""One job in, one result out."""

import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from es.compiler import attributes, remarks
from es.compiler.answers import Recorder, network_answerer, replay_answerer
from es.compiler.apply import Application, is_elf_target
from es.compiler.binaries import lto
from es.compiler.binaries.elf import is_elf
from es.compiler.binaries.sizes import object_sizes, text_bytes
from es.compiler.channel import Answerer, Channel, ChannelError, channel_flags
from es.compiler.facts import BitcodeContents
from es.compiler.flags import lto_mode, optimization_level, target_triple
from es.compiler.job import Failure, FailureKind, Job, ObjectSizes, Output, Result
from es.compiler.plugin.build import Plugin, compile_flags, find_plugin, require_plugin
from es.compiler.plugin.settings import PluginSettings
from es.compiler.plugin.trace import EMPTY_TRACE, read_trace
from es.compiler.process import LimitedProcess
from es.compiler.toolchain import Toolchain
from es.errors import InputError

_MODULE, _INDEX, _OBJECT = "module.bc", "module.thinlto.bc", "module.o"
_REMARKS, _STACK, _ATTRIBUTES, _CHANNEL = "remarks.yaml", "stack.su", "attributes.csv", "channel"
_SETTINGS, _TRACE = "plugin.settings", "plugin.trace"

# The compilers, by identity, that were seen to ignore -fpass-plugin beside -fthinlto-index.
_ignore_plugin_with_index: set[str] = set()


def execute(job: Job, toolchain: Toolchain, scratch: Path | None = None) -> Result:
    """Runs the job in a private folder under `scratch`. A failed compile is a result."""
    with tempfile.TemporaryDirectory(prefix="es-job-", dir=scratch) as name:
        directory = Path(name)
        (directory / _MODULE).symlink_to(job.module.path)
        if job.thinlto_index:
            (directory / _INDEX).symlink_to(job.thinlto_index.path)
        try:
            result = _compile(job, toolchain, directory)
            return result if result.failure else _with_outputs(result, job, toolchain, directory)
        except InputError as error:
            return Result(failure=Failure(FailureKind.UNSUPPORTED, str(error)))
        except ChannelError as error:
            return Result(failure=Failure(FailureKind.COMPILE_ERROR, str(error)))


def plain_command(job: Job, toolchain: Toolchain) -> list[str]:
    """The job's command without its policy, for a folder that holds its inputs."""
    command = [str(toolchain.clang), *job.flags, "-x", "ir", _MODULE, "-o", _OBJECT]
    if job.thinlto_index:
        command += [f"-fthinlto-index={_INDEX}", "-mllvm", "-thinlto-assume-merged"]
    if Output.STACK_FRAMES in job.outputs:
        command += ["-stack-usage-file", _STACK]
    return command


def _command(job: Job, toolchain: Toolchain) -> list[str]:
    return [*plain_command(job, toolchain), *Application(job.policy, job.facts).flags]


def _attribute_flags(job: Job, directory: Path) -> list[str]:
    if job.replay is not None or not job.policy.decisions:
        return []
    rows = Application(job.policy, job.facts).attribute_rows()
    (directory / _ATTRIBUTES).write_bytes(attributes.attribute_file(rows))
    return attributes.attribute_flags(_ATTRIBUTES)


def _compile(job: Job, toolchain: Toolchain, directory: Path) -> Result:
    policy = job.policy
    if job.replay is not None:
        return _over_channel(job, toolchain, directory, replay_answerer(job.replay))
    plugin = _plugin_for(job, toolchain)
    if plugin and (result := _with_plugin(job, plugin, directory)):
        return result
    if policy.decisions.pairs:
        raise InputError(
            f"Decisions by caller need the pass plugin, which clang {toolchain.version} does not "
            "run on a module with a ThinLTO index. Use decisions by callee, or make the corpus "
            "from the build's compile_commands.json."
        )
    if policy.network:
        return _over_channel(job, toolchain, directory, network_answerer(policy.network))
    return _with_own_inliner(job, toolchain, directory)


def _plugin_for(job: Job, toolchain: Toolchain) -> Plugin | None:
    """The plugin, where the job needs it or runs faster with it."""
    policy = job.policy
    if job.thinlto_index and toolchain.identity in _ignore_plugin_with_index:
        return None
    if policy.decisions.pairs:
        return require_plugin(toolchain)
    # Only the plugin leaves the marks from which a link knows local functions' sources.
    # Decisions by callee alone go to the link as attributes, as they do in a real build.
    if _is_before_link(job) and Output.CALL_SITES in job.outputs and not policy.decisions:
        return find_plugin(toolchain)
    # A script may hide any compiler, so speed alone does not justify a build for it.
    needed = Application(policy, job.facts).needs_plugin
    if needed or (policy.network and not _is_script(toolchain.clang)):
        return find_plugin(toolchain)
    return None


def _is_before_link(job: Job) -> bool:
    return lto_mode(job.flags) is not None and job.thinlto_index is None


def _is_script(program: Path) -> bool:
    with program.open("rb") as file:
        return file.read(2) == b"#!"


def _with_plugin(job: Job, plugin: Plugin, directory: Path) -> Result | None:
    """None if the compiler ignores the plugin for this kind of module."""
    plugin.require_features(job.policy)
    settings = PluginSettings(
        job.policy,
        # The channel leaves nothing alone, and where it is a fallback the results must be equal.
        guarded=_is_before_link(job) or bool(job.policy.decisions.pairs),
        all_levels=True,
        source=job.source,
        trace=_TRACE,
        trace_sites=Output.CALL_SITES in job.outputs,
        trace_rows=Output.OBSERVATIONS in job.outputs,
    )
    command = [*_command(job, plugin.toolchain), *compile_flags(plugin.path)]
    if _sizes_are_estimated(job) and not job.policy.network:
        command += remarks.record_flags(_REMARKS, over_channel=False, count_instructions=True)
    command = settings.handed_to(command, directory / _SETTINGS)
    with LimitedProcess(command, directory, job.cpu_seconds) as process:
        ended = process.wait()
    result = Result(failure=ended.failure, cpu_seconds=ended.cpu_seconds)
    if ended.failure:
        return result
    trace = read_trace(directory / _TRACE)
    if trace is None:
        if job.thinlto_index and optimization_level(job.flags) != "O0":
            _ignore_plugin_with_index.add(plugin.toolchain.identity)
            return None
        trace = EMPTY_TRACE
    observed = Output.OBSERVATIONS in job.outputs and job.policy.network
    return replace(
        result,
        decision_count=len(trace.answers),
        trajectory=trace.answers if Output.TRAJECTORY in job.outputs else b"",
        observations=trace.observations if observed else None,
        call_sites=trace.sites,
    )


def _over_channel(job: Job, toolchain: Toolchain, directory: Path, answerer: Answerer) -> Result:
    command = [*_command(job, toolchain), *channel_flags(_CHANNEL)]
    command += _attribute_flags(job, directory)
    if Output.CALL_SITES in job.outputs:
        command += remarks.record_flags(_REMARKS, over_channel=True)
    recorder = Recorder(answerer)
    with (
        Channel(directory / _CHANNEL) as channel,
        LimitedProcess(command, directory, job.cpu_seconds, channel.hang_up) as process,
    ):
        count = channel.serve(recorder)
        ended = process.wait()
    result = Result(failure=ended.failure, cpu_seconds=ended.cpu_seconds, decision_count=count)
    if Output.TRAJECTORY in job.outputs:
        result = replace(result, trajectory=bytes(recorder.trajectory))
    if Output.OBSERVATIONS in job.outputs:
        result = replace(result, observations=recorder.observations)
    if Output.CALL_SITES in job.outputs and not ended.failure:
        sites = remarks.channel_call_sites(_side_file(directory / _REMARKS), recorder.observations)
        result = replace(result, call_sites=sites)
    return result


def _with_own_inliner(job: Job, toolchain: Toolchain, directory: Path) -> Result:
    command = [*_command(job, toolchain), *_attribute_flags(job, directory)]
    counted = _sizes_are_estimated(job)
    if counted or Output.CALL_SITES in job.outputs:
        command += remarks.record_flags(_REMARKS, over_channel=False, count_instructions=counted)
    with LimitedProcess(command, directory, job.cpu_seconds) as process:
        ended = process.wait()
    result = Result(failure=ended.failure, cpu_seconds=ended.cpu_seconds)
    if Output.CALL_SITES not in job.outputs:
        return result
    return replace(result, call_sites=remarks.compiler_call_sites(_side_file(directory / _REMARKS)))


def _sizes_are_estimated(job: Job) -> bool:
    """Only ELF objects give the size of each function."""
    return Output.FUNCTION_SIZES in job.outputs and not is_elf_target(target_triple(job.flags))


def _side_file(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _with_outputs(result: Result, job: Job, toolchain: Toolchain, directory: Path) -> Result:
    output = directory / _OBJECT
    data = output.read_bytes() if output.exists() else b""
    if not data:
        return Result(failure=Failure(FailureKind.COMPILE_ERROR, "the compiler wrote no object"))
    if is_elf(data):
        sizes = object_sizes(data, Output.FUNCTION_SIZES in job.outputs)
    elif lto.is_bitcode(data):
        sizes = ObjectSizes(0)  # Under LTO there is no code before the link.
    else:
        functions = remarks.estimated_function_sizes(_side_file(directory / _REMARKS))
        sizes = ObjectSizes(file_text_bytes(output, toolchain), functions=functions)
    named = bool(BitcodeContents(job.module.path).in_named_sections)
    frames = re.findall(r"([^:\n]+)\t(\d+)\t", _side_file(directory / _STACK))
    return replace(
        result,
        sizes=replace(sizes, named_sections=named),
        stack_frames={name: int(size) for name, size in frames},
        object=data if Output.OBJECT in job.outputs else b"",
    )


def file_text_bytes(path: Path, toolchain: Toolchain) -> int:
    """The text column of `llvm-size`. Only Mach-O, COFF and WebAssembly need that tool."""
    data = path.read_bytes()
    if is_elf(data):
        return text_bytes(data)
    llvm_size = toolchain.tool("llvm-size")
    if llvm_size is None:
        raise InputError("Measuring this target's files needs llvm-size. Put LLVM's tools on PATH.")
    done = subprocess.run([llvm_size, "-B", path], capture_output=True, text=True, check=False)
    found = re.search(r"^\s*(\d+)\s", done.stdout, re.MULTILINE)
    if found is None:
        raise InputError(f"llvm-size cannot measure {path.name}: {done.stderr.strip()}")
    return int(found[1])
