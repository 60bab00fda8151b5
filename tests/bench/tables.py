"""Alternates a measurement with its rivals, and words the result as a Markdown table."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from probes import SkippedError

Probe = Callable[[], float]


@dataclass(frozen=True)
class Target:
    ratio: float
    at_most: bool = False

    def judge(self, ratio: float) -> str:
        met = ratio <= self.ratio if self.at_most else ratio >= self.ratio
        return f"{'≤' if self.at_most else '≥'} {self.ratio:g}: {verdict(met=met)}"


@dataclass(frozen=True)
class Rival:
    name: str
    probe: Probe
    target: Target | None = None


def verdict(*, met: bool) -> str:
    return "met" if met else "**missed**"


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def heading(*cells: str) -> Iterator[str]:
    yield row(*cells)
    yield row(*["---"] * len(cells))


def digits_for(value: float) -> int:
    """How many decimals make three significant digits."""
    return (value < 100) + (value < 10)


def figure(values: list[float]) -> str:
    """The median, and the range."""
    median = statistics.median(values)
    digits = digits_for(median)
    return f"{median:.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def comparison_row(name: str, pairs: list[tuple[float, float]], target: Target | None) -> str:
    ratios = [ours / theirs for ours, theirs in pairs]
    return row(
        name,
        figure([ours for ours, _ in pairs]),
        figure([theirs for _, theirs in pairs]),
        figure(ratios),
        target.judge(statistics.median(ratios)) if target else "",
    )


def compare(title: str, ours: Probe, rivals: list[Rival], rounds: int) -> Iterator[str]:
    """Every round takes in every rival, so that all rows see the same moods of the machine."""
    yield from heading(title, "manaq", "the other", "ratio", "target")
    pairs: dict[str, list[tuple[float, float]]] = {rival.name: [] for rival in rivals}
    skipped: dict[str, SkippedError] = {}
    for rival in rivals * rounds:
        try:
            theirs = rival.probe()
            pairs[rival.name].append((ours(), theirs))
        except SkippedError as reason:
            skipped[rival.name] = reason
    for rival in rivals:
        if rival.name in skipped:
            yield row(rival.name, "", f"skipped: {skipped[rival.name]}", "", "")
        else:
            yield comparison_row(rival.name, pairs[rival.name], rival.target)
