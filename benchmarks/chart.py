"""`make bench-chart`: draw each system's throughput from the file that `make bench` wrote with --json."""

import argparse
from html import escape
from pathlib import Path

from benchmarks.results import Results
from benchmarks.shapes import SHAPES, ShapeName
from benchmarks.systems import REPOSITORY_ROOT

WIDTH = 760
TOP_MARGIN = 60
ROW_HEIGHT = 30
LEFT_MARGIN = 240
MAX_BAR_WIDTH = 410
# The SVG sets its own background, because the page's theme can differ from the browser's preferred color scheme.
STYLE = """
svg { font: 14px sans-serif; color: #1f2328 }
text { fill: currentColor } path { stroke: currentColor }
.page { fill: #fff } .peer { fill: #9aa4af } .ours { fill: #3b8eea }
@media (prefers-color-scheme: dark) { svg { color: #e6edf3 } .page { fill: #0d1117 } .peer { fill: #6e7681 } }
"""


def render_svg(results: Results) -> str:
    """Return a chart with one group of bars for each shape. All groups have the same scale."""
    scale = MAX_BAR_WIDTH / max(system_results.rate_range[1] for system_results in results.systems.values())
    height, elements = TOP_MARGIN, []
    for shape in results.shapes:
        elements += _render_shape(results, shape, height, scale)
        height += ROW_HEIGHT * (len(results.rank_systems(shape)) + 1) + 10
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>Flows per second: {results.conditions}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
        '<text x="16" y="26" font-weight="bold">Flows per second: the median and range of the rounds</text>',
        f'<text x="16" y="46">{results.conditions}. In parentheses: the ratio to Restate in the same group</text>',
    ]
    return "\n".join([*lines, *elements, "</svg>\n"])


def _render_shape(results: Results, shape: ShapeName, heading_top: int, scale: float) -> list[str]:
    """Return the SVG elements of the heading and bars of `shape`. `scale` is in pixels per flow per second."""
    baseline = results.systems.get(next(iter(SHAPES[shape].baselines)))
    elements = [f'<text x="16" y="{heading_top + 18}" font-weight="bold">{SHAPES[shape].title}</text>']
    for row_number, (name, system_results) in enumerate(results.rank_systems(shape), start=1):
        top, css_class = heading_top + row_number * ROW_HEIGHT, "ours" if name.startswith("recibo") else "peer"
        low, high = (round(LEFT_MARGIN + rate * scale) for rate in system_results.rate_range)
        bar_width = system_results.rate * scale
        ratio = f" ({system_results.format_ratio(baseline)})" if baseline else ""
        elements += [
            f'<text x="{LEFT_MARGIN - 10}" y="{top + 15}" text-anchor="end">{escape(system_results.label)}</text>',
            f'<rect class="{css_class}" x="{LEFT_MARGIN}" y="{top}" width="{bar_width:.0f}" height="20"/>',
            f'<path d="M{low} {top + 6}v8m0 -4H{high}m0 -4v8" fill="none"/>',
            f'<text x="{high + 8}" y="{top + 15}">{system_results.rate:.0f}{ratio}</text>',
        ]
    return elements


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-chart ARGS=", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--output", type=Path, default=REPOSITORY_ROOT / "docs/reference/throughput.svg")
    options = parser.parse_args()
    options.output.write_text(render_svg(Results.model_validate_json(options.json.read_bytes())))


if __name__ == "__main__":
    main()
