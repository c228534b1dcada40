"""Draws the README's plots: speed against the rivals, accuracy against speed, and accuracy against labels."""

import hashlib
from pathlib import Path

from bench.record import Figure, Result

_TABLE, _PRESET = "batch-512", "mit-states"
_OURS = "symnet_fast"
_PRECISIONS = ("fp32", "bf16", "int8")


_BLUE, _GREY = "#1f6feb", "#8c959f"


def shows(picture: Path, *results: Result) -> bool:
    """A picture holds a digest of its figures, since its pixels differ between releases of matplotlib."""
    return picture.exists() and _digest(*results).encode() in picture.read_bytes()


def draw_speed(picture: Path, result: Result) -> None:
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
            color=[_BLUE if name.startswith(_OURS) else "#b8bec6" for name in names],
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


def draw_choices(picture: Path, of_student: Result, of_fine_tune: Result) -> None:
    from matplotlib.figure import Figure as Plot

    plot = Plot(figsize=(7, 3.3), layout="constrained", facecolor="white")
    axes = plot.subplots()
    rows = {str(row["Model"]): row for row in of_student.tables["test"] + of_fine_tune.tables["test"]}
    for model, row in rows.items():
        speed = row.get("Photos/s") or rows["Student"]["Photos/s"]  # the fine-tune has the student's network
        point = float(speed or 0), float(row["AUC"] or 0)
        axes.plot(*point, "o", color=_BLUE if model == "Student" else _GREY, markersize=8)
        axes.annotate(f"{model} {point[1]:.0f}", point, (8, 0), textcoords="offset points", va="center", fontsize=9)
    axes.set(xscale="log", xlim=(7, 5000), ylabel="AUC on fashion", xlabel="Photos a second")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    hardware = f"{of_student.machine['Threads']} threads of an {of_student.machine['Processor']}"
    plot.supxlabel(f"From JPEG files to tags, on {hardware}", fontsize=8.5, color="#57606a")
    plot.savefig(picture, dpi=110, metadata={"Source": _digest(of_student, of_fine_tune), "Software": None})


def draw_labels(picture: Path, *results: Result) -> None:
    from matplotlib.figure import Figure as Plot

    lines = {"`train --names`": (_BLUE, "o-"), "Logistic regression": (_GREY, "o-"), "Captions": (_GREY, "--")}
    plot = Plot(figsize=(9, 3.3), layout="constrained", facecolor="white")
    for axes, result in zip(plot.subplots(1, len(results), sharey=True, squeeze=False)[0], results, strict=True):
        rows = result.tables["curve"]
        for column, (colour, style) in lines.items():
            points = [(place, float(cell)) for place, row in enumerate(rows) if (cell := row[column]) is not None]
            axes.plot(*zip(*points, strict=True), style, color=colour, markersize=5, label=column.strip("`"))
        axes.set_xticks(range(len(rows)), [str(row["Labels"]) for row in rows])
        axes.set(title=str(rows[0]["Set"]).capitalize(), xlabel="Labels")
        axes.spines[["top", "right"]].set_visible(False)
    plot.axes[0].set_ylabel("Test photos right, %")
    plot.axes[0].legend(frameon=False, fontsize=9, loc="upper left")
    plot.savefig(picture, dpi=110, metadata={"Source": _digest(*results), "Software": None})


def _digest(*results: Result) -> str:
    return hashlib.sha256(repr([(result.machine, result.tables) for result in results]).encode()).hexdigest()
