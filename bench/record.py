"""The one form that every benchmark's result takes: tables of figures, with the command and the machine behind them."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

RESULTS = Path(__file__).with_name("results")


@dataclass(frozen=True)
class Figure:
    """A measured value. The spread is None after a single run."""

    value: float
    spread: float | None = None
    runs: int = 1
    # Seeds give a mean and a standard deviation. Timings give a median and half the interquartile range.
    average: Literal["mean", "median", "mean with a 95% interval"] = "mean"
    style: str = ".1f"  # the format specification of the value and the spread

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        spread = "" if self.spread is None else f" ± {self.spread:{self.style.lstrip('+')}}"
        return f"{self.value:{self.style}}{spread}"


def mean_of(values: Iterable[float], style: str = ".1f") -> Figure:
    runs = list(map(float, values))
    spread = _rounded(statistics.stdev(runs)) if len(runs) > 1 else None
    return Figure(_rounded(statistics.fmean(runs)), spread, len(runs), "mean", style)


def percent_of(shares: Iterable[float], style: str = ".1f") -> Figure:
    return mean_of((100 * share for share in shares), style)


def median_of(values: Iterable[float], style: str = ",.0f") -> Figure:
    runs = list(map(float, values))
    if len(runs) == 1:
        return Figure(_rounded(runs[0]), None, 1, "median", style)
    low, median, high = statistics.quantiles(runs, method="inclusive")
    return Figure(_rounded(median), _rounded((high - low) / 2), len(runs), "median", style)


Row = dict[str, Figure | str | None]  # by column heading; text names the case, and None was not measured
Tables = dict[str, list[Row]]

TARGETS = "targets"  # the table of verdicts, which is printed but never saved


def verdict(target: str, measured: str, is_met: object) -> Row:
    return {"Target": target, "Measured": measured, "Met": "yes" if is_met else "NO"}


@dataclass(frozen=True)
class Result:
    command: str
    machine: dict[str, str]  # hardware and versions
    tables: Tables

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Result":
        stored = json.loads(path.read_text(encoding="utf-8"))
        tables = {name: list(map(_row_of, rows)) for name, rows in stored["tables"].items()}
        return cls(stored["command"], stored["machine"], tables)


def _row_of(stored: dict[str, Any]) -> Row:
    return {column: Figure(**cell) if isinstance(cell, dict) else cell for column, cell in stored.items()}


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
