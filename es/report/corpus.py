"""A corpus in plain text: what it holds, what to beware of, and what a trial found."""

from collections.abc import Mapping

from rich.filesize import decimal

from es.comparison import ProjectComparison, gain
from es.compilers.clang.extraction.notes import skip_lines
from es.corpus.census import CallSites, Census
from es.report.blocks import counted
from es.report.verdict import footnotes, linked_sizes, scope

_LTO_NAMES = {"none": "none", "thin": "ThinLTO", "full": "full LTO"}
_LTO_ROUTE = (
    "The build uses {name}, so calls are inlined both in the compile step and in the linker, and "
    "sizes come from a real LTO link. A trained policy reaches the linker through the pass plugin "
    "(es_export --format plugin, or es_cc around the link too); without that it decides in the "
    "compile step only. LTO already saves much of what a policy could."
)
_THINLTO_BACKENDS = (
    "The modules are ThinLTO's link step, so what is measured is the linker's inlining. A policy "
    "gets there through the pass plugin (es_export --format plugin), loaded into lld."
)


def describe(name: str, census: Census, call_sites: CallSites | None) -> str:
    facts = {
        "modules": f"{census.modules:,} ({decimal(census.bitcode_bytes)} of bitcode)",
        "call sites": _call_sites(call_sites, census.modules) if call_sites else None,
        "compiler": census.compiler and f"clang {census.compiler}",
        "target": _shares(census.targets, census),
        "level": _shares({f"-{level}": n for level, n in census.levels.items()}, census),
        "LTO": _shares({_LTO_NAMES[mode]: n for mode, n in census.lto.items()}, census),
        "skipped": f"{len(census.skipped):,}",
    }
    parts = [[name, *(f"  {label:<12}{text}" for label, text in facts.items() if text)]]
    if census.skipped:
        parts.append(["Skipped:", *skip_lines(census.skipped)])
    if call_sites and call_sites.failures:
        lines = [f"  {m}: {said.splitlines()[0]}" for m, said in call_sites.failures.items()]
        parts.append(["Failed to compile:", *lines])
    parts += [[note] for note in census.notes]
    return "\n\n".join("\n".join(lines) for lines in parts)


def warnings(census: Census) -> list[str]:
    said = []
    usual = next(iter(census.levels))
    again = "Make the corpus again with --level Oz to measure it as a build for size."
    if unoptimised := census.levels.get("O0"):
        share = f"{unoptimised:,} of {census.sampled_modules:,} modules"
        said.append(f"Warning: at -O0 ({share}) clang makes no inlining decisions. {again}")
    if usual not in ("Oz", "O0"):
        said.append(f"Warning: the usual level is -{usual}, and -Oz is likely smaller. {again}")
    if len({target.split("-")[0] for target in census.targets}) > 1:
        said.append(
            "Warning: modules for several architectures cannot be linked together. Make a corpus "
            "for each, with --include or --exclude."
        )
    if census.has_thinlto:
        return [*said, _THINLTO_BACKENDS]
    modes = " and ".join(_LTO_NAMES[mode] for mode in census.lto if mode != "none")
    return [*said, _LTO_ROUTE.format(name=modes)] if modes else said


def trial_verdict(trial: ProjectComparison) -> str:
    baseline = trial.baseline.linked_bytes
    sizes = linked_sizes(trial)
    sizes["pretrained policy"] = sizes.pop("policy")
    lines = [f"Trial, in linked bytes ({scope(trial)})"]
    lines += [f"  {row:<24}{n:>12,}{gain(baseline, n):>9.2%}" for row, n in sizes.items()]
    lines += [f"  {footnote}" for footnote in footnotes(trial)]
    smallest = min(sizes.values())
    saved = f"{counted(baseline - smallest, 'byte')} ({gain(baseline, smallest):.2%})"
    found = (
        f"The best of these saves {saved}"
        if smallest < baseline
        else "None of these saves anything"
    )
    lines.append(f"{found}. es_shrink and es_tune search this code, and usually find more.")
    if trial.corpus_modules > len(trial.baseline.module_bytes) + len(trial.baseline.failures):
        lines.append("A sample shares fewer inline functions than the whole; es_eval links it all.")
    return "\n".join(lines)


def _call_sites(sites: CallSites, modules: int) -> str:
    if sites.sampled_modules == modules and not sites.failures:
        count = f"{sites.total:,}"
    else:
        rough = round(sites.total, 2 - len(str(sites.total)))
        count = f"about {rough:,}, from {sites.sampled_modules} modules"
    idle = sites.modules_without_any
    return f"{count} (none in {idle} of {sites.sampled_modules})" if idle else count


def _shares(counts: Mapping[str, int], census: Census) -> str:
    shown = [f"{name} ({count:,})" if len(counts) > 1 else name for name, count in counts.items()]
    sampled = census.sampled_modules < census.modules
    return ", ".join(shown) + (f", in a sample of {census.sampled_modules:,}" if sampled else "")
