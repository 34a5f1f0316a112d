"""Finding the options that earn nothing, in fewer builds than there are options."""

from collections.abc import Sequence
from dataclasses import replace

from es.policy.policy import Policy
from es.project.build import Build
from es.search.options.space import changed
from es.search.passes import UNAFFORDABLE, OptionChange, Steps, Trial, View, build, keep


class Pruner:
    """A queue of options, the least promising first, that hands out groups to leave out.

    A group that is not missed goes. One that is missed is halved, until one option is left, which
    has then earned its place.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.waiting = list(names)
        self.savings: dict[str, int] = {}  # The bytes that were lost without each kept option.
        self._size = max(len(names) // 4, 1)

    @property
    def group(self) -> list[str]:
        return self.waiting[: self._size]

    def groups(self, most: int) -> list[list[str]]:
        """The groups to try at once. There are several only where options are tried alone."""
        return [self.group] if self._size > 1 else [[name] for name in self.waiting[:most]]

    def go_singly(self) -> None:
        """Hands out no group until the next option goes, which gives every option a figure."""
        self._size = 1

    def measure_again(self) -> None:
        """Puts the kept options at the end of the queue. Their figures hold until then."""
        self.waiting += [name for name in self.savings if name not in self.waiting]

    def tell(self, growth: int, group: Sequence[str] = ()) -> None:
        """Takes the bytes that leaving out the group added. By default that is `self.group`."""
        group = group or self.group
        if growth > 0 and len(group) > 1:
            self._size = len(group) // 2
            return
        self.waiting = [name for name in self.waiting if name not in group]
        if growth > 0:
            self.savings[group[0]] = growth
        else:
            self.savings = {n: saved for n, saved in self.savings.items() if n not in group}
            self._size = max(min(2 * self._size, len(self.waiting) // 3), 1)


def prune(names: Sequence[str], promised: int, view: View) -> Steps[None]:
    """Drops the program's options that are not missed, and notes what each of the others saves.

    The least promising names come first. So many builds as are `promised` ignore the clock.
    """
    pruner, options, meter = Pruner(names), view.best.policy.options, view.meter
    while pruner.waiting:
        # A batch wastes a build on each option that could go, but the first.
        most = meter.batch_size if meter.allows(2 * len(pruner.waiting)) else 1
        count = meter.next_batch(most) or int(promised > 0 and meter.has_room(1))
        if view.max_options is not None or meter.allows(len(pruner.waiting)):
            pruner.go_singly()
        if not (count and (tried := (yield from _leave_out(pruner, count, view)))):
            break
        promised -= tried
    view.measured.option_savings = {
        f"{name}={options[name]}": saved
        for name, saved in pruner.savings.items()
        if name not in view.measured.needed_options
    }


def _leave_out(pruner: Pruner, count: int, view: View) -> Steps[int]:
    """Builds without each of the next groups, and returns how many the budget allowed.

    Two groups may cover for each other, so all but the first go only after one more build.
    """
    best, groups, needed = view.best, pruner.groups(count), view.measured.needed_options
    trials = [Trial.of(_without(best.policy, group), best) for group in groups]
    outcomes = [each for each in (yield from build(*trials)) if each is not UNAFFORDABLE]
    spare: list[str] = []
    for group, trial, built in zip(groups, trials, outcomes, strict=False):
        if isinstance(built, Build) and built.linked_bytes > best.linked_bytes:
            needed.difference_update(group if len(group) == 1 else ())
            pruner.tell(built.linked_bytes - best.linked_bytes, group)
        elif isinstance(built, Build) and view.best is not best:
            spare += group
        elif isinstance(built, Build) and not (yield from keep(trial, built)):
            pruner.tell(0, group)
        else:
            needed.update(group if len(group) == 1 else ())
            pruner.tell(1, group)
    if len(spare) > 1:
        (built,) = yield from build(trial := Trial.of(_without(view.best.policy, spare), view.best))
        size = view.best.linked_bytes
        if (
            isinstance(built, Build)
            and built.linked_bytes <= size
            and not (yield from keep(trial, built))
        ):
            pruner.tell(0, spare)
    if view.best is not best:
        pruner.measure_again()
    return len(outcomes)


def _without(policy: Policy, names: Sequence[str]) -> Policy:
    """A file that did without one of these options no longer needs to say so."""
    by_file = {
        file: {n: value for n, value in own.items() if value is not None or n not in names}
        for file, own in policy.file_options.items()
    }
    return replace(
        policy,
        options=changed(policy.options, [OptionChange(name, None) for name in names]),
        file_options={file: own for file, own in by_file.items() if own},
    )
