"""Draws groups of horizontal bars as an SVG whose colours suit both light and dark pages."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from tables import digits_for

WIDTH = 680
BARS_START = 190
LONGEST_BAR = 420
ROW_HEIGHT = 22
BAR_HEIGHT = 14
TEXT_COLOUR = "#768390"
OUR_COLOUR = "#2f81f7"


@dataclass(frozen=True)
class Panel:
    title: str
    bars: dict[str, float]  # the first is ours


def text(x: float, baseline: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{baseline}"{attributes}>{escape(words)}</text>'


def draw_panel(panel: Panel, baseline: int) -> Iterator[str]:
    yield text(0, baseline, panel.title, ' font-weight="bold"')
    for index, (name, value) in enumerate(panel.bars.items()):
        baseline += ROW_HEIGHT
        length = max(LONGEST_BAR * value / max(panel.bars.values()), 1)
        paint = f'fill="{OUR_COLOUR}"' if index == 0 else 'opacity="0.55"'
        yield text(BARS_START - 8, baseline, name, ' text-anchor="end"')
        yield (
            f'<rect x="{BARS_START}" y="{baseline - BAR_HEIGHT + 2}" width="{length:.0f}" '
            f'height="{BAR_HEIGHT}" {paint}/>'
        )
        yield text(BARS_START + length + 6, baseline, f"{value:,.{digits_for(value)}f}")


def draw(panels: list[Panel]) -> str:
    shapes: list[str] = []
    top = 0
    for panel in panels:
        shapes += draw_panel(panel, top + ROW_HEIGHT)
        top += (len(panel.bars) + 1) * ROW_HEIGHT + ROW_HEIGHT // 2
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" '
        f'viewBox="0 0 {WIDTH} {top}" font-family="sans-serif" font-size="13" fill="{TEXT_COLOUR}">'
    )
    return "\n".join([opening, *shapes, "</svg>", ""])
