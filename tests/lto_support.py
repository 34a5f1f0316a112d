"""Corpora of LTO builds and of small sources, made without es_corpus."""

import json
import subprocess

from es.compilers.clang.corpus import Corpus
from es.compilers.clang.flags import FlagEdits
from es.project.linker import LinkRunner
from tests.support import SIZE_FLAGS, SOURCES, make_corpus

MODES = ["thin", "full"]


def with_lto(corpus, toolchain, mode):
    edits = FlagEdits(add=(f"-flto={mode}", "-emit-llvm-bc"), delete=("-emit-obj",))
    return Corpus(corpus.path, toolchain, edits)


def write_sources(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [folder / name for name in texts]


def corpus_of(toolchain, folder, texts, flags=SIZE_FLAGS):
    sources = write_sources(folder, texts)
    return Corpus(make_corpus(toolchain.clang, folder / "corpus", sources, flags), toolchain)


def driver(toolchain):
    return [str(toolchain.clang), f"--ld-path={toolchain.tool('ld.lld')}", "-Wl,--gc-sections"]


def program_linker(toolchain):
    return LinkRunner(toolchain, " ".join([*driver(toolchain), "{objects} -o {output}"]))


def link_stage_corpus(toolchain, folder):
    """ml-compiler-opt's has_thinlto form, from the files that lld saves."""
    folder.mkdir()
    objects = [f"{source.name}.o" for source in SOURCES]
    subprocess.run(
        [toolchain.clang, *SIZE_FLAGS, "-flto=thin", "-c", *SOURCES], cwd=folder, check=True
    )
    for source, name in zip(SOURCES, objects, strict=True):
        (folder / f"{source.stem}.o").rename(folder / name)
    saving = "-Wl,--save-temps=import,--thinlto-emit-index-files"
    subprocess.run([*driver(toolchain), saving, *objects, "-o", "program"], cwd=folder, check=True)
    for name in objects:
        (folder / f"{name}.3.import.bc").rename(folder / f"{name}.bc")
    flags = ["-O2", "-fPIE", "-ffunction-sections", "-fdata-sections"]
    description = {"modules": objects, "has_thinlto": True, "global_command_override": flags}
    (folder / "corpus_description.json").write_text(json.dumps(description))
    return Corpus(folder, toolchain)
