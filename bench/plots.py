"""Draws the README's plot of speed against the rivals."""

import hashlib
from pathlib import Path

from bench.record import Figure, Result

_TABLE, _PRESET = "batch-512", "mit-states"
_OURS = "symnet_fast"
_PRECISIONS = ("fp32", "bf16", "int8")


def shows(picture: Path, result: Result) -> bool:
    """A picture holds a digest of its figures, since its pixels differ between releases of matplotlib."""
    return picture.exists() and _digest(result).encode() in picture.read_bytes()


def draw_speed(result: Result, picture: Path) -> None:
    from matplotlib.figure import Figure as Plot

    speeds = {str(row["Contender"]): cell for row in result.tables[_TABLE] if isinstance(cell := row[_PRESET], Figure)}
    groups = [
        sorted((name for name in speeds if name.endswith(precision)), key=lambda name: -speeds[name].value)
        for precision in _PRECISIONS
    ]
    plot = Plot(figsize=(7.6, 4.1), layout="constrained", facecolor="white")
    panels = plot.subplots(len(groups), sharex=True, height_ratios=list(map(len, groups)))
    for axes, precision, names in zip(panels, _PRECISIONS, groups, strict=True):
        bars = axes.barh(
            [name.removesuffix(f" {precision}") for name in names],
            [speeds[name].value for name in names],
            color=["#1f6feb" if name.startswith(_OURS) else "#b8bec6" for name in names],
            height=0.72,
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=9)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_ylabel(precision, rotation=0, weight="bold", va="center", labelpad=18)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(length=0, labelbottom=False, labelsize=9.5)
        axes.margins(x=0.08)
        for label in axes.get_yticklabels():
            label.set_weight("bold" if label.get_text() == _OURS else "normal")
    plot.align_ylabels()
    plot.suptitle("Images a second, from features to the top five pairs", weight="bold", fontsize=12)
    hardware = f"{result.machine['Threads']} threads of an {result.machine['Processor']}"
    plot.supxlabel(f"The MIT-States shape at batch 512, on {hardware}", fontsize=8.5, color="#57606a")
    picture.parent.mkdir(parents=True, exist_ok=True)
    plot.savefig(picture, dpi=110, metadata={"Source": _digest(result), "Software": None})


def _digest(result: Result) -> str:
    return hashlib.sha256(repr((result.machine, result.tables[_TABLE])).encode()).hexdigest()
