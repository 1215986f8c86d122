"""The results of a benchmark run, in the format that `--json` writes."""

from statistics import median
from typing import Self

from pydantic import BaseModel

from benchmarks.load import LoadSample
from benchmarks.shapes import SHAPES, ShapeName


class RoundResult(BaseModel):
    """The measurements of one system in one round. `rate` is in flows per second, and times are in milliseconds."""

    rate: float
    p50_unloaded: float
    p99_unloaded: float
    p50_loaded: float
    p99_loaded: float
    cpu: dict[str, float]
    """CPU time per flow under load, by process name."""

    @classmethod
    def from_samples(cls, unloaded: LoadSample, loaded: LoadSample) -> Self:
        return cls(
            rate=loaded.rate,
            p50_unloaded=unloaded.get_percentile(0.5) * 1000,
            p99_unloaded=unloaded.get_percentile(0.99) * 1000,
            p50_loaded=loaded.get_percentile(0.5) * 1000,
            p99_loaded=loaded.get_percentile(0.99) * 1000,
            cpu={process: seconds / len(loaded.latencies) * 1000 for process, seconds in loaded.cpu.items()},
        )

    @property
    def timings(self) -> tuple[float, ...]:
        return self.p50_unloaded, self.p99_unloaded, self.p50_loaded, self.p99_loaded, sum(self.cpu.values())


class SystemResults(BaseModel):
    label: str
    shape: ShapeName
    rounds: list[RoundResult] = []

    @property
    def rate(self) -> float:
        return median(round_result.rate for round_result in self.rounds)

    @property
    def rate_range(self) -> tuple[float, float]:
        rates = [round_result.rate for round_result in self.rounds]
        return min(rates), max(rates)

    def format_ratio(self, baseline: Self) -> str:
        return f"{self.rate / baseline.rate:.2f}x"


class Results(BaseModel):
    cores: int | None
    in_flight: int
    seconds: float
    systems: dict[str, SystemResults]

    @property
    def conditions(self) -> str:
        return f"{self.in_flight} in flight, fsync on, {self.cores} cores"

    @property
    def shapes(self) -> list[ShapeName]:
        """The shapes for which at least one system was measured."""
        return [shape for shape in SHAPES if self.rank_systems(shape)]

    def rank_systems(self, shape: ShapeName) -> list[tuple[str, SystemResults]]:
        """Return the names and results of the systems that ran `shape`, in descending order of throughput."""
        systems = [(name, system) for name, system in self.systems.items() if system.shape == shape]
        return sorted(systems, key=lambda item: -item[1].rate)

    def get_baselines(self, shape: ShapeName) -> dict[str, SystemResults]:
        """Return the baselines of `shape` that were measured, by column heading."""
        baselines = SHAPES[shape].baselines
        return {heading: self.systems[name] for name, heading in baselines.items() if name in self.systems}
