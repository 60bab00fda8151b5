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


def figure(values: list[float]) -> str:
    """The median, and the range."""
    median = statistics.median(values)
    digits = 0 if median >= 100 else 1 if median >= 10 else 2
    return f"{median:.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def compare(title: str, ours: Probe, rivals: list[Rival], rounds: int) -> Iterator[str]:
    yield from heading(title, "manaq", "the other", "ratio", "target")
    for rival in rivals:
        try:
            pairs = [(rival.probe(), ours()) for _ in range(rounds)]
        except SkippedError as reason:
            yield row(rival.name, "", f"skipped: {reason}", "", "")
            continue
        ratios = [mine / theirs for theirs, mine in pairs]
        yield row(
            rival.name,
            figure([mine for _, mine in pairs]),
            figure([theirs for theirs, _ in pairs]),
            figure(ratios),
            rival.target.judge(statistics.median(ratios)) if rival.target else "",
        )
