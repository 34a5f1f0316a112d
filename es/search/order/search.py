"""The lever that orders the link. It compiles nothing: models propose, and a real link decides."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from es.binaries.elf import Elf, is_elf
from es.binaries.image_size import image_bytes
from es.project.build import Build
from es.project.project import Project
from es.search.order.blocks import Layout, order_of
from es.search.order.calls import CallModel, has_short_calls
from es.search.order.compression import compressible
from es.search.order.padding import end_of, tightly_packed
from es.search.order.survey import LinkSurvey, OrderRefusedError, survey
from es.search.passes import Steps, Trial, View, build, keep
from es.search.settings import ORDER

# An order makes each later build link twice, so it must save this many bytes and this share.
_LEAST_BYTES, _LEAST_SHARE = 16, 0.001
_BUILDS_WORTH_ONE = 4  # In a shorter run, the other levers gain more from each build.
_WIDEST_PADDING = 16


@dataclass(frozen=True, kw_only=True)
class OrderPass:
    """A final pass, and the last of them, since an order suits the code only as it is."""

    seed: int
    is_alone: bool = False  # Whether the run has no other lever.
    name: str = ORDER

    def reserve(self, view: View) -> int:
        project = view.project
        wanted = 1 + _is_compressed(project, project.baseline)
        is_worth_it = self.is_alone or view.meter.affordable_builds() >= _BUILDS_WORTH_ONE * wanted
        applies = project.linker.link.takes_order and _may_pay(project, project.baseline)
        return wanted if is_worth_it and applies else 0

    def finish(self, view: View) -> Steps[None]:
        project, plain = view.project, view.best
        try:
            if not _may_pay(project, plain):
                if self.is_alone:
                    raise OrderRefusedError("this size does not depend on it")
            elif not project.linker.link.takes_order:
                raise OrderRefusedError("ship/ can give this link no flags")
            elif not view.meter.has_room(1):
                view.measured.skipped.append("another order of the link")
            else:
                yield from self._try_orders(survey(plain, view), view)
        except OrderRefusedError as refusal:
            view.measured.order_note = f"The order of the link stays as it is, since {refusal}."

    def _try_orders(self, surveyed: LinkSurvey, view: View) -> Steps[None]:
        plain = view.best
        least = _least_saving(plain)
        to_beat, orders = (
            plain.linked_bytes - least + 1,
            map(order_of, self._proposals(surveyed, view)),
        )
        trials = [
            Trial.of(replace(plain.policy, order=each), plain, to_beat=to_beat) for each in orders
        ]
        outcomes = zip(trials, (yield from build(*trials)), strict=True)
        linked = [(trial, built) for trial, built in outcomes if isinstance(built, Build)]
        refusals = filter(None, (built.order_refusal for _, built in linked))
        reason = next(refusals, f"no other order was found that saves {least:,} bytes")
        for trial, built in sorted(linked, key=lambda pair: pair[1].linked_bytes):
            if built.linked_bytes >= to_beat:
                break
            if not (failure := (yield from keep(trial, built))):
                return
            reason = f"a check fails in the smaller one: {failure.message.strip().rstrip('.')}"
        raise OrderRefusedError(reason)

    def _proposals(self, surveyed: LinkSurvey, view: View) -> Iterator[list[Layout]]:
        """The likeliest comes first, since the budget may pay for only one."""
        (elf, layouts), plain = surveyed, view.best
        rng = np.random.default_rng([self.seed, int.from_bytes(self.name.encode())])
        if _is_compressed(view.project, plain):
            yield [compressible(layout, elf, rng) for layout in layouts]
        shortest = [tightly_packed(layout) for layout in layouts]
        savings = [end_of(old) - end_of(new) for old, new in zip(layouts, shortest, strict=True)]
        if has_short_calls(elf):
            shortest[0], savings[0] = CallModel(layouts[0], elf).annealed(rng)
        if sum(savings) >= _least_saving(plain):
            yield shortest


def _least_saving(build: Build) -> int:
    return max(_LEAST_BYTES, int(_LEAST_SHARE * build.linked_bytes))


def _may_pay(project: Project, build: Build) -> bool:
    """Judges by the image alone, so that most programs are spared the link with a map."""
    if not is_elf(build.image):
        return False
    has_padding = _padding(build.image) >= _least_saving(build)
    return has_padding or has_short_calls(Elf(build.image)) or _is_compressed(project, build)


def _is_compressed(project: Project, build: Build) -> bool:
    """Whether --size_command prints a number that could be a compressed size."""
    if not project.linker.size_command or build.linked_bytes >= len(build.image):
        return False
    return build.linked_bytes not in (image_bytes(build.image), image_bytes(build.image, True))


@lru_cache(maxsize=2)  # The reserve is asked for before each round.
def _padding(image: bytes) -> int:
    """The bytes of the short gaps between functions and between constants."""
    elf = Elf(image)
    sized = (s for s in elf.symbols if s.size and (own := elf.section_of(s)) and own.is_text)
    spans = sorted({(elf.code_offset(s) if s.is_function else s.value, s.size) for s in sized})
    gaps = ((later - start - size, later) for (start, size), (later, _) in pairwise(spans))
    return sum(gap for gap, later in gaps if 0 < gap < min(later & -later, _WIDEST_PADDING))
