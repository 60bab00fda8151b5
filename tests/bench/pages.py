"""Writes tables into a Markdown page, between markers, and reads figures back from them."""

import re
from dataclasses import dataclass
from pathlib import Path

from probes import FailedError


@dataclass(frozen=True)
class Comparison:
    """The medians of one row that tables.compare wrote."""

    rival: str
    ours: float
    theirs: float
    ratio: float


def rewrite(page: Path, name: str, lines: list[str]) -> None:
    opening, closing = f"<!-- ./run bench --record: {name} -->", "<!-- end -->"
    before, _, rest = page.read_text().partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise FailedError(f"{page} has no lines `{opening}` and `{closing}` to write between")
    page.write_text("\n".join([before + opening, "", *lines, "", closing + after]))


def table_rows(page: Path, title: str) -> list[list[str]]:
    """The cells under the heading whose first cell is `title`."""
    table = re.search(rf"^\| {re.escape(title)} \|.*\n.*\n((?:\|.*\n)+)", page.read_text(), re.M)
    if table is None:
        raise FailedError(f"{page} has no table `{title}`")
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table[1].splitlines()]


def comparisons(page: Path, title: str) -> list[Comparison]:
    """Without the rivals that were skipped."""
    return [
        Comparison(rival, *(float(cell.split()[0]) for cell in figures))
        for rival, *figures, _ in table_rows(page, title)
        if all(figures)
    ]
