"""The README's figures and its chart. Both follow from the tables of docs/performance.md."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import chart
import pages
import transport
from probes import FailedError
from tables import digits_for, heading, row

ROOT = Path(__file__).resolve().parents[2]
FIGURES = ROOT / "docs/performance.md"


class Headline(NamedTuple):
    table: str
    measure: str
    unit: str
    better: str


HEADLINES = (
    Headline(transport.LATENCY, "64 B RC SEND, one way", "ns", "less"),
    Headline(transport.RATE, "64 B RC SEND rate", "Mmsg/s", "more"),
    Headline(transport.WRITE, "64 KiB RDMA WRITE", "Gbit/s", "more"),
)


def read(headline: Headline) -> tuple[float, list[pages.Comparison]]:
    """Our figure, and the rows that it is the median of."""
    rows = pages.comparisons(FIGURES, headline.table)
    if not rows:
        raise FailedError(f"every row of `{headline.table}` was skipped")
    return statistics.median(each.ours for each in rows), rows


def table() -> Iterator[str]:
    yield from heading("measure", "manaq", "ratio to others, in alternating runs")
    for headline in HEADLINES:
        ours, rows = read(headline)
        ratios = "; ".join(f"{each.ratio:.2f} of {each.rival}" for each in rows)
        yield row(headline.measure, f"{ours:,.{digits_for(ours)}f} {headline.unit}", ratios)


def panel(headline: Headline) -> chart.Panel:
    ours, rows = read(headline)
    title = f"{headline.measure}, {headline.unit} ({headline.better} is better)"
    return chart.Panel(title, {"manaq": ours} | {each.rival: each.theirs for each in rows})


def record() -> None:
    pages.rewrite(ROOT / "README.md", "headlines", list(table()))
    FIGURES.with_suffix(".svg").write_text(chart.draw([panel(each) for each in HEADLINES]))
