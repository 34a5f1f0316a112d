"""The two stages of an LTO build, as modules that compile to code and so can be trained on."""

import hashlib
import json
import os
import random
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from es.compilers.clang.corpus import DESCRIPTION_FILE, Corpus, Module
from es.compilers.clang.flags import code_flags
from es.errors import EsError
from es.files import cache_directory, make_private_folder
from es.jobs import Output
from es.project.link import LinkPlan, object_file
from es.project.linker import LinkRunner
from es.runs.runner import JobRunner, require_some_success

MAX_LINKED_MODULES = 200
# Full LTO makes one module of the program, and each job compiles all of it.
MAX_MERGED_BYTES = 4 << 20
_LOOKED_AT = 200
# What lld saves just before it inlines: for each ThinLTO object, and for all the others merged.
_THIN_SUFFIX, _MERGED_SUFFIX = ".3.import.bc", ".0.2.internalize.bc"


class CompileStage(Module):
    """The same bitcode, compiled all the way to code."""

    @cached_property
    def flags(self) -> tuple[str, ...]:
        return code_flags(super().flags)


def training_modules(corpus: Corpus, runner: JobRunner, linker: LinkRunner) -> list[Module]:
    """Modules whose jobs give sizes of code, and that hold the link's decisions too.

    The link's modules come from one link of the baseline, or of a sample if the corpus is large.
    """
    spread = corpus.modules[:: len(corpus.modules) // _LOOKED_AT + 1]
    if corpus.has_thinlto or not any(module.lto for module in spread):
        return corpus.modules
    linked = corpus.modules
    if len(linked) > MAX_LINKED_MODULES:
        chosen = random.Random(0).sample(range(len(linked)), MAX_LINKED_MODULES)
        linked = [linked[index] for index in sorted(chosen)]
        linker = LinkRunner(linker.toolchain)  # The user's link needs every module.
    results = runner.run([(module, module.job(outputs=Output.OBJECT)) for module in linked])
    require_some_success(linked, results)
    objects = {m: result.object for m, result in zip(linked, results, strict=True) if result.sizes}
    compile_stage = [CompileStage(corpus, module.name) for module in corpus.modules]
    return [*compile_stage, *_link_stage(corpus, objects, linker)]


def _link_stage(
    corpus: Corpus, objects: Mapping[Module, bytes], linker: LinkRunner
) -> list[Module]:
    contents = [(m.name, m.flags, hashlib.sha256(data).hexdigest()) for m, data in objects.items()]
    key = json.dumps([linker.toolchain.identity, linker.link.name, contents])
    folder = cache_directory() / "link-stages" / hashlib.sha256(key.encode()).hexdigest()[:16]
    if not (folder / DESCRIPTION_FILE).exists():
        saved = _saved_by_linker(objects, linker)
        if not saved:
            return []
        _store(saved, folder)
    derived = Corpus(folder, corpus.toolchain)
    derived.name = f"{corpus.name} (link)"
    return derived.modules


def _saved_by_linker(objects: Mapping[Module, bytes], linker: LinkRunner) -> dict[Module, bytes]:
    """Each module's bitcode just before the link inlines. Full LTO gives one merged module."""
    key = linker.link.object_key
    named = {key(module): data for module, data in objects.items()}
    with linker.linked(LinkPlan(named, ("--plugin-opt=save-temps",))) as (image, *_):
        files = {
            module: Path(f"{object_file(key(module), image.parent)}{_THIN_SUFFIX}")
            for module in objects
            if module.lto == "thin"
        }
        first = next((module for module in objects if module.lto == "full"), None)
        merged = image.with_name(image.name + _MERGED_SUFFIX)
        if first and merged.exists() and merged.stat().st_size <= MAX_MERGED_BYTES:
            files[first] = merged
        return {module: file.read_bytes() for module, file in files.items() if file.exists()}


def _store(saved: Mapping[Module, bytes], folder: Path) -> None:
    """Writes a corpus, whole or not at all."""
    try:
        make_private_folder(folder.parent)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "corpus")
            names = [module.name if module.lto == "thin" else "ld-temp.o" for module in saved]
            for name, (module, bitcode) in zip(names, saved.items(), strict=True):
                # lld gives each function a section, whatever the compile step was told.
                flags = (*code_flags(module.flags), "-ffunction-sections", "-fdata-sections")
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / f"{name}.bc").write_bytes(bitcode)
                (draft / f"{name}.cmd").write_bytes(os.fsencode("\0".join(flags)))
            (draft / DESCRIPTION_FILE).write_text(json.dumps({"modules": names}))
            draft.rename(folder)
    except OSError as error:
        if not (folder / DESCRIPTION_FILE).exists():  # Another run may have been quicker.
            raise EsError(
                f"Cannot keep the link's modules in {folder}: {error.strerror}. "
                "Set ES_INLINER_CACHE to a folder that can be written."
            ) from None
