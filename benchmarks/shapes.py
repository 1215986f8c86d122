"""The two forms of the workload. A system is compared with the Restate row that runs the same form."""

from dataclasses import dataclass
from typing import Literal

type ShapeName = Literal["function", "graph"]


@dataclass(frozen=True)
class Shape:
    title: str
    baselines: dict[str, str]
    """Column headings by the name of the system whose throughput is the ratio's denominator. The first is charted."""


SHAPES: dict[ShapeName, Shape] = {
    "function": Shape("The function flow", {"restate": "Ratio to Restate"}),
    "graph": Shape("The graph flow", {"restate-graph": "Ratio to Restate", "restate": "To Restate's functions"}),
}
