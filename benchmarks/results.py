"""What a section measured, and its tables."""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal

MB = 10**6

Table = list[tuple[str, ...]]  # the first row is the heading


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_bytes: int
    cpu: float | None = None
    source_cpu: float | None = None


@dataclass(frozen=True)
class Timing:
    name: str
    samples: list[Sample]

    @property
    def seconds(self) -> float:
        return median(sample.seconds for sample in self.samples)

    @property
    def peak_mb(self) -> float:
        return max(sample.peak_bytes for sample in self.samples) / MB

    @property
    def cpu(self) -> float | None:
        return _median([sample.cpu for sample in self.samples])

    @property
    def source_cpu(self) -> float | None:
        return _median([sample.source_cpu for sample in self.samples])


@dataclass(frozen=True)
class Target:
    what: str
    value: float
    rule: Literal["at most", "at least"]
    bound: float

    @property
    def met(self) -> bool:
        return self.value <= self.bound if self.rule == "at most" else self.value >= self.bound


@dataclass(frozen=True)
class Result:
    title: str
    timings: list[Timing]  # ratios are to the first
    targets: list[Target] = field(default_factory=list)
    details: list[Table] = field(default_factory=list)
    headline: tuple[str, ...] | None = None  # its row in the README

    def tables(self) -> list[Table]:
        times: Table = [("Way", "Seconds", "Range", "Ratio", "CPU", "Source's CPU", "Peak MB")]
        for timing in self.timings:
            each = [sample.seconds for sample in timing.samples]
            times.append(
                (
                    timing.name,
                    figure(timing.seconds),
                    f"{figure(min(each))} to {figure(max(each))}" if len(each) > 1 else "one run",
                    figure(timing.seconds / self.timings[0].seconds),
                    figure(timing.cpu),
                    figure(timing.source_cpu),
                    f"{timing.peak_mb:,.0f}",
                )
            )
        times = list(zip(*(c for c in zip(*times, strict=True) if any(c[1:])), strict=True))
        return [table for table in (times, *self.details) if len(table) > 1]

    def scorecard(self) -> list[Table]:
        """Targets are for whoever tunes Offtake, so they are printed and not published."""
        rows: Table = [
            (t.what, figure(t.value), f"{t.rule} {t.bound:,g}", "met" if t.met else "MISSED")
            for t in self.targets
        ]
        return [[("Target", "Measured", "Wanted", "Result"), *rows]] if rows else []


def against_peers(title: str, timings: list[Timing], bound: float | None, *more: Target) -> Result:
    """Ours comes first, and may take `bound` times as long as the fastest of the others."""
    ours, *peers = timings
    peer = min(peers, key=lambda timing: timing.seconds)
    ratio = ours.seconds / peer.seconds
    targets = [Target(f"Time / {peer.name}'s", ratio, "at most", bound)] if bound else []
    headline = (title, figure(ours.seconds), peer.name, figure(peer.seconds), f"{ratio:.2f}")
    return Result(title, timings, [*targets, *more], headline=headline)


def memory(timing: Timing, format_: str = "ndjson") -> Target:
    return Target("Peak MB", timing.peak_mb, "at most", 300 if format_ == "parquet" else 200)


def figure(value: float | None) -> str:
    """To three digits, or as a whole number."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 99.95 or isinstance(value, int) else f"{value:#.3g}"


def as_text(result: Result) -> str:
    lines = ["", result.title]
    for table in (*result.tables(), *result.scorecard()):
        first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
        lines.append("")
        for name, *cells in table:
            lines.append("  ".join(["", name.ljust(first), *map(str.rjust, cells, others)]))
    return "\n".join([*lines, ""])


def _median(values: list[float | None]) -> float | None:
    return None if None in values else median(values)
