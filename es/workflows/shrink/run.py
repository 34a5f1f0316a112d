"""The stages of es_shrink, in order. es_tune starts from a corpus, and takes only the search."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import NamedTuple

from es.comparison import Comparison, compare, region_changes
from es.compilers.base import Compiler
from es.compilers.clang.installation import Installation
from es.compilers.clang.plugin.build import will_be_built
from es.errors import EsError, abbreviated_list
from es.policy.file import read_policy
from es.policy.policy import COMPILER, Policy
from es.project.build import Build
from es.project.link import LinkPlan
from es.project.linker import LinkRunner
from es.project.project import Project
from es.recording.artifact import KEEP_GOING, RecordedBuild, shown_path
from es.recording.edits import RecordedInputs
from es.recording.proof import ProvenBuild, prove
from es.recording.pruning import require_sources_known
from es.recording.scope import artifact_scope
from es.report.blocks import Advice, Snippet, Text, counted, listed
from es.report.content import Report
from es.report.findings import Findings
from es.report.page import REPORT_FILE, write_report
from es.report.verdict import Verdict
from es.runs.directory import read_metrics
from es.safety.images import Images
from es.safety.protecting import find_protections
from es.safety.running import BUILDS_OF_A_CHECK, RunningCheck
from es.search.limits import find_limits
from es.search.options.offers import LTO
from es.search.settings import TuningSettings
from es.ship.ship import copy_ship
from es.workflows.session import Session
from es.workflows.shrink.changes import changes_between
from es.workflows.shrink.committed import shipped_build, shipped_violation
from es.workflows.shrink.configurations import announce_to_first, for_configuration
from es.workflows.shrink.deliveries import deliveries
from es.workflows.shrink.folder import ShrinkFolder
from es.workflows.shrink.handover import Handover
from es.workflows.shrink.rebuild import Rebuild, rebuild_through
from es.workflows.shrink.recorded import preferred_compiler, recorded_build, require_supported
from es.workflows.shrink.request import CorpusSource, ShrinkRequest
from es.workflows.shrink.search import running_summary, search

_SIZE_LEVELS = ("Oz", "Os")
_REASONS_SHOWN = 3


class _Proven(NamedTuple):
    build: RecordedBuild
    proof: ProvenBuild
    folder: ShrinkFolder


def shrink(
    request: ShrinkRequest, open_session: Callable[[Compiler], AbstractContextManager[Session]]
) -> Verdict:
    """The session opens after the build, since only that shows which compiler is meant."""
    source = request.source
    if isinstance(source, CorpusSource):
        with open_session(source.corpus.modules[0].compiler) as session:
            return search(source, request, session)
    source.command.require_runnable()
    first = ShrinkFolder(request.output_path)
    with first.held(), ExitStack() as further:
        build = recorded_build(source, first)
        artifact, *companions = build.artifacts(source.artifacts)
        for each in (artifact, *companions):
            require_sources_known(build, each)
        toolchain = source.toolchain or build.toolchain(
            artifact, preferred_compiler(request, first)
        )
        require_supported(request, toolchain)
        with open_session(toolchain) as opened:
            session, outputs = opened.with_cache(), request.settings.outputs
            if any(isinstance(m, Installation) and will_be_built(m) for m in toolchain.members):
                session.say("The first run with this clang may pause to build a plugin for it.")
            proof = prove(
                build.recording,
                artifact,
                toolchain,
                session.runner,
                request.threads,
                outputs,
                companions,
            )
            inputs = RecordedInputs(proof)
            modules = counted(len(proof.modules.compiles), "module")
            them = "them" if companions else "it"
            session.say(f"Recorded {_name(proof)}, of {modules}, and linked {them} again.")
            for advice in _level_advice(proof, request.all_levels):
                session.say(advice)
            request = for_configuration(request, build, proof)
            if (folder := ShrinkFolder(request.output_path)) != first:
                further.enter_context(folder.held())
                session.say(f"The result for this board or target goes to {folder.path}.")
            proven = _Proven(build, proof, folder)
            shipped = _through_committed_ship(request, proven, session)
            if request.only_measures:
                verdict = _measure(request, proven, session, shipped)
            else:
                verdict = _search(request, proven, session)
                if companions:
                    _require_companions_alike(request, proven, session)
            session.say("Building the result from source.")
        verdict = _hand_over(request, proven, first, inputs, verdict, shipped, session.say)
        if folder != first:
            announce_to_first(folder, first)
        out = folder.path
        report = Report("evaluation", verdict)
        if not request.only_measures:
            report = Report("tuning", verdict, read_metrics(out), run_directory=out)
        write_report(out / REPORT_FILE, report)
        return verdict


def search_linker(proof: ProvenBuild, size_command: str | None) -> LinkRunner:
    # A size command, or a later step of the build, could count symbols.
    keeps_symbols = proof.is_elf and not (size_command or proof.link.finishing_changes_size)
    link = proof.link.for_search(keeps_symbols)
    linker = LinkRunner(link.toolchain, link, size_command)
    linker.sharing_links, linker.object_edits = proof.sharing_links, proof.object_edits
    linker.artifact_name = shown_path(proof.artifact.path)
    linker.companions = [search_linker(each, size_command) for each in proof.companions]
    return linker


def _name(proof: ProvenBuild) -> str:
    return listed([shown_path(each.artifact.path) for each in proof.images])


def _search(request: ShrinkRequest, proven: _Proven, session: Session) -> Verdict:
    build, proof, folder = proven
    earlier = folder.earlier_result(proof)
    start = folder.start_of_search(proof, request.policy, earlier, request.policy_digest)
    is_refresh = earlier is not None and start is earlier
    if is_refresh:
        session.say(f"A new search of today's sources starts from {folder.policy}.")
    settings = replace(
        request.settings, start=start or COMPILER, scope=artifact_scope(build, proof)
    )
    source = CorpusSource(proof.modules.corpus, search_linker(proof, request.size_command))
    if settings.check:
        settings = replace(settings, check=source.linker.for_every_image(settings.check))
    verdict = search(source, replace(request, settings=settings), session)
    if earlier and is_refresh:
        return replace(
            verdict, opening=[*verdict.opening, *changes_between(earlier, verdict.policy)]
        )
    return verdict


def _through_committed_ship(
    request: ShrinkRequest, proven: _Proven, session: Session
) -> Rebuild | None:
    """For a run that only measures, the build through the ship/ beside its policy, if any."""
    beside = ShrinkFolder(request.policy_folder or proven.folder.path)
    is_beside = request.policy_folder or not request.policy
    if not (request.only_measures and is_beside and (beside.ship / "cc").is_file()):
        return None
    return (
        None
        if beside.has_checks
        else rebuild_through(beside.ship, proven.proof, request.threads, session.say)
    )


def _measure(
    request: ShrinkRequest, proven: _Proven, session: Session, shipped: Rebuild | None
) -> Verdict:
    """The policy is taken as it is, with the scope that it has, since that is what would ship."""
    _, proof, folder = proven
    settings, own = request.settings, folder.earlier_result(proof, is_replaced=bool(request.policy))
    policy = request.policy or own or COMPILER
    folder.store_measured(policy)
    linker, modules = search_linker(proof, request.size_command), proof.modules.corpus.modules
    project = Project(modules, session.runner, linker, request.all_levels, settings.outputs)
    compared = compare(project, policy, thresholds=(), allow=settings.allow)
    if compared.policy.violation and not (policy.scope or shipped):  # No search made it.
        session.say(
            f"The policy gets this project's protections, since it breaks a rule as it is. "
            f"{compared.policy.violation}"
        )
        policy = find_protections(project, allow=settings.allow).applied(policy)
        folder.store_measured(policy)
        compared = compare(project, policy, thresholds=(), allow=settings.allow)
    built = shipped_build(project, policy, shipped) if shipped else None
    if built and shipped and shipped.messages:  # That build does not follow the policy everywhere.
        compared = replace(
            compared,
            policy=replace(compared.policy, violation=None, fits=built.fits),
            regions=region_changes(project, project.baseline, built),
        )
    comparison = Comparison([compared])
    violation = next(iter(comparison.violations), None)
    if built and not violation:
        violation = shipped_violation(project, built, settings.allow)
    findings = Findings()
    if not (violation or policy.is_compiler):
        violation, findings = _checked(project, policy, settings, built)
    if violation:
        raise EsError(
            f"The policy no longer suits these sources. {violation}",
            "Run es_shrink without --max_builds 0, to search again from it.",
        )
    named, applicable = len(policy.decisions), project.catalog.count_applicable(policy.decisions)
    return Verdict(
        comparison=comparison,
        policy=policy,
        policy_path=folder.policy,
        all_levels=request.all_levels,
        size_command=request.size_command,
        findings=findings,
        notes=[f"{applicable:,} of {named:,} decisions by name still apply."] if named else [],
        json_keys={
            "policy": str(folder.policy),
            "decisions": named,
            "decisions_applicable": applicable,
        },
    )


def _checked(
    project: Project, policy: Policy, settings: TuningSettings, shipped: Build | None
) -> tuple[str | None, Findings]:
    """Holds the policy's build to the user's own limits, and runs it beside the plain one."""
    limits = find_limits(
        project, settings.keep_functions, settings.max_stack_growth, settings.allow
    )
    built, images = shipped or project.build(policy), limits.protections.hazards.images
    has_limits = settings.keep_functions or settings.max_stack_growth is not None
    running = RunningCheck(images, settings.seed, BUILDS_OF_A_CHECK)
    found = limits.violation(project.build(policy)) if has_limits else None
    found = found or running.violation(built, images)
    message = found.message if found else _companion_difference(images, built, settings)
    return message, Findings(running=running_summary(running))


def _companion_difference(images: Images, built: Build, settings: TuningSettings) -> str | None:
    """Runs each further artifact beside its plain image."""
    for name, own in images.of_artifacts():
        if found := RunningCheck(own, settings.seed, BUILDS_OF_A_CHECK).violation(built, own):
            return f"In {name}: {found.message}"
    return None


def _require_companions_alike(request: ShrinkRequest, proven: _Proven, session: Session) -> None:
    """The search has held every artifact to the rules, but has run only the first."""
    (_, proof, folder), settings = proven, request.settings
    linker, modules = search_linker(proof, request.size_command), proof.modules.corpus.modules
    project = Project(modules, session.runner, linker, request.all_levels, settings.outputs)
    images = find_protections(project, allow=settings.allow).hazards.images
    if found := _companion_difference(images, project.build(read_policy(folder.policy)), settings):
        raise EsError(
            f"{found} Do not ship {folder.policy}.",
            "Name that artifact first, so that the search finds the change at fault, and choose "
            "another --output_path.",
        )


def _hand_over(
    request: ShrinkRequest,
    proven: _Proven,
    first: ShrinkFolder,
    inputs: RecordedInputs,
    verdict: Verdict,
    shipped: Rebuild | None,
    say: Callable[[str], None],
) -> Verdict:
    """The verdict's figure becomes that of the file that is handed over."""
    build, proof, folder = proven
    handover = Handover(
        build, proof, folder, read_policy(folder.policy), request.all_levels, inputs, say
    )
    if shipped:
        sizes = handover.keep(shipped, request.size_command, request.settings.check)
        copy_ship(shipped.ship, folder.ship)
    else:
        sizes = handover.deliver(request.size_command, request.settings.check, request.threads)
    (project,), notes = verdict.comparison.projects, list(_notes(build, proof))
    notes += _level_advice(proof, request.all_levels)
    size = sum(sizes)
    if shipped and shipped.messages:
        notes += shipped.messages
    elif size != project.policy.linked_bytes:
        notes.append(
            f"The search measured {project.policy.linked_bytes:,} bytes, but built from source it "
            f"has {size:,}. The figures here are those of the build from source."
        )
    steps: list[Advice] = []
    adoption = handover.adoption(first.ship)
    if shipped:
        steps = [Text(f"These are the figures of a build through {shipped.ship}.")]
    elif adoption:
        steps = [
            Text(f"To ship the result, keep {first.ship} and {folder.policy} with your sources."),
            Snippet(adoption.instruction.removesuffix(":"), "\n".join(adoption.lines)),
        ]
    else:
        notes.append(
            f"{folder.ship} is not written, since this policy needs es_cc. Keep {folder.checks} "
            "beside it, so that es_cc notices later edits."
        )
    usual = [project.baseline.linked_bytes]
    if request.policy and request.only_measures and adoption and not shipped and size >= usual[0]:
        lines = " ".join(adoption.lines)
        notes.append(f"To build with the policy all the same, use this line: {lines}")
    if proof.caveats or proof.companions:  # The modules may not give the build's own size.
        links = (each.link for each in proof.images)
        linkers = (LinkRunner(link.toolchain, link, request.size_command) for link in links)
        usual = [linker.linked_bytes(LinkPlan({})) for linker in linkers]
        project = replace(project, baseline=replace(project.baseline, linked_bytes=sum(usual)))
    images = []
    for (_, name, elf_name), before, after in zip(deliveries(proof), usual, sizes, strict=True):
        path = folder.artifact(name)
        change = f": {before:,} -> {after:,} bytes" if proof.companions else ""
        if not path.exists():
            notes.append(f"{path} is not written, since it does not fit{change}.")
        else:
            notes.append(f"{path} is the result, built from source{change}.")
            notes += [f"{folder.artifact(elf_name)} is its ELF file."] if elf_name else []
        images.append({"path": str(path), "baseline_bytes": before, "policy_bytes": after})
    policy = replace(project.policy, linked_bytes=size)
    project = replace(project, name=_name(proof), policy=policy, trained_on=None)
    if LTO in handover.policy.options:
        notes.append("The result turns LTO on, which the plain build lacks.")
    others = [each.name for each in proof.sharing_links if not each.is_artifact]
    shared = [] if handover.policy.is_compiler else others
    return replace(
        verdict,
        comparison=Comparison([project]),
        counts_data=True,
        findings=replace(verdict.findings, other_programs=shared),
        notes=[*verdict.notes, *notes],
        shipping=steps,
        is_shipped=bool(shipped),
        json_keys={
            **verdict.json_keys,
            "artifact": images[0]["path"],
            "artifacts": images,
            "ship_lines": adoption.lines if adoption else (),
        },
    )


def _notes(build: RecordedBuild, proof: ProvenBuild) -> Iterator[str]:
    yield from (caveat for each in proof.images for caveat in each.caveats)
    if build.run.forced_images:
        yield (
            "The build stopped at the link, so build through ship/ to get any later files. A "
            f"program that it never linked was not checked. {KEEP_GOING}"
        )
    if proof.companions:
        first = shown_path(proof.artifact.path)
        yield f"Every image was checked. The figures for the stack and for running are of {first}."
    if proof.rerun_links:
        yield (
            "The build computes a file from a link, so it was run again for the result. LTO and "
            "the linker's options were not tried."
        )
    elif not proof.link.takes_options:
        yield "LTO and the linker's options were not tried, since they need clang to run the link."
    if prebuilt := build.unseen_inputs(proof.artifact.link):
        files = abbreviated_list([*prebuilt])
        yield f"The build did not compile these, so they stay as they are: {files}."
    for name, reason in list(proof.left_alone.items())[:_REASONS_SHOWN]:
        yield f"{name} stays as the build made it: {reason.rstrip('.')}."
    if others := list(proof.left_alone)[_REASONS_SHOWN:]:
        yield f"So do {abbreviated_list(others)}."


def _level_advice(proof: ProvenBuild, all_levels: bool) -> list[str]:
    levels = [module.level for module in proof.modules.corpus.modules]
    others = [f"-{level}" for level in levels if level not in _SIZE_LEVELS]
    if not others:
        return []
    advice = (
        f"The build compiles {len(others):,} of {counted(len(levels), 'module')} with "
        f"{listed(sorted(set(others)))}. Building with -Oz will probably save more than any search."
    )
    return [
        advice + " --all_levels searches -O3 modules too." * ("-O3" in others and not all_levels)
    ]
