"""The report's charts. They take arrays and return Matplotlib figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.errors import import_extra
from symnet_fast.metrics.confidence import PrecisionCurve, Reliability

Array = NDArray[Any]

_MOST_NAMES, _LONGEST_NAME = 90, 24


def new_figure(width: float, height: float) -> Any:
    return import_extra("matplotlib.figure", "plot").Figure(figsize=(width, height), layout="constrained")


def name_ticks(axis: Any, names: Sequence[str], **style: Any) -> None:
    """Users' labels, which must not be read as TeX. Too many to read are left as numbers."""
    if len(names) <= _MOST_NAMES:
        short = [name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…" for name in names]
        axis.set_ticks(range(len(names)), short, fontsize=8 if len(names) <= 50 else 6, parse_math=False, **style)


def training_curves(history: list[dict[str, float]], best_epoch: int) -> Any:
    figure = new_figure(10, 3.6)
    (losses, quality), epochs = figure.subplots(1, 2), [row["epoch"] for row in history]
    for name in history[0]:
        values, is_quality = [row[name] for row in history], name.startswith("val_") and name != "val_log_loss"
        if name != "epoch" and (is_quality or min(values) > 0):
            axes = quality if is_quality else losses
            axes.plot(epochs, values, ".--" if len(axes.lines) >= 10 else ".-", label=name)
    quality.axvline(best_epoch, color="grey", linestyle=":", label="saved")
    losses.set(xlabel="epoch", ylabel="loss, before weighting", yscale="log")
    losses.legend(fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5))
    quality.set(xlabel="epoch")
    quality.legend()
    for axes in (losses, quality):
        axes.locator_params(axis="x", integer=True)
    return figure


def precision_curves(curves: Mapping[str, PrecisionCurve]) -> Any:
    figure = new_figure(6.5, 4.2)
    axes = figure.subplots()
    for curve in curves.values():
        shown = curve.coverage >= 0.02  # the first few tags say little
        axes.plot(curve.coverage[shown], curve.precision[shown], marker="o" if shown.sum() == 1 else None)
    axes.set(xlabel="share of the tags accepted", ylabel="precision", xlim=(0, 1.01), ylim=(None, 1.01))
    _finish_lines(axes, list(curves), "lower left")
    return figure


def reliability(parts: Mapping[str, Reliability]) -> Any:
    figure = new_figure(5.2, 4.6)
    axes = figure.subplots()
    for part in parts.values():
        (line,) = axes.plot(part.mean_score, part.accuracy)
        axes.scatter(part.mean_score, part.accuracy, 8 + 400 * part.rows / part.rows.sum(), line.get_color(), alpha=0.6)
    _finish_lines(axes, list(parts), "upper left")
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="score (larger dots have more images)", ylabel="share that is right")
    return figure


def _finish_lines(axes: Any, names: list[str], corner: str) -> None:
    axes.grid(alpha=0.3)
    for text in axes.legend(axes.lines, names, loc=corner).get_texts():
        text.set_parse_math(False)  # a group's name is the user's


def seen_unseen_curve(seen: Array, unseen: Array, operating_point: tuple[float, float]) -> Any:
    figure = new_figure(5.2, 4.2)
    axes = figure.subplots()
    axes.fill_between(unseen, seen, alpha=0.15)
    axes.plot(unseen, seen)
    axes.plot(*operating_point[::-1], "o", color="crimson", label="the model's own bias")
    axes.set(xlabel="accuracy on unseen pairs", ylabel="accuracy on seen pairs", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.legend(loc="lower left")
    return figure


def matrix(values: Array, names: Sequence[str], rows: str, columns: str, signed: bool) -> Any:
    side = float(np.clip(3.5 + 0.1 * len(names), 4.5, 9))
    figure = new_figure(side + 1, side)
    axes = figure.subplots()
    picture = axes.imshow(values, cmap="RdBu_r" if signed else "Blues", vmin=-int(signed), vmax=1)
    name_ticks(axes.xaxis, names, rotation=90)
    name_ticks(axes.yaxis, names)
    axes.set(xlabel=columns, ylabel=rows)
    figure.colorbar(picture, shrink=0.7)
    return figure


def distance_against_correlation(correlation: Array, distance: Array) -> Any:
    figure = new_figure(6, 4)
    axes, order = figure.subplots(), np.argsort(correlation)
    axes.plot(correlation, distance, ".", alpha=0.25, markersize=3)
    tenth = max(len(order) // 10, 1)
    ends = [order[:tenth], order[-tenth:]]
    centres = ([values[end].mean() for end in ends] for values in (correlation, distance))
    axes.plot(*centres, "o-", color="crimson", label="means of the lowest and highest tenth")
    axes.set(xlabel="correlation with the image's attributes", ylabel="distance moved by removal")
    axes.legend()
    return figure


def tsne_views(views: Mapping[str, Mapping[str, Array]]) -> Any:
    """In each view, a line joins the rows of the same number in its first two groups."""
    from sklearn.manifold import TSNE

    rows = math.ceil(len(views) / 3)
    figure = new_figure(10, 3.7 * rows)
    for place, (title, groups) in enumerate(views.items()):
        axes = figure.add_subplot(rows, 3, place + 1)
        points = np.concatenate(list(groups.values()))
        flat = np.zeros((len(points), 2))
        if len(points) > 2 and np.ptp(points, axis=0).any():
            perplexity = min(12.0, len(points) / 3)
            tsne = TSNE(perplexity=perplexity, method="exact", init="random", max_iter=500, random_state=0)
            flat = tsne.fit_transform(points)
        parts = np.split(flat, len(groups))
        for ends in zip(*parts[:2], strict=True):
            axes.plot(*np.transpose(ends), color="lightgrey", linewidth=0.8, zorder=0)
        for label, part, marker in zip(groups, parts, "ox+", strict=False):
            axes.scatter(*part.T, s=16, marker=marker, label=label)
        axes.set(title=title, xticks=[], yticks=[])
        axes.legend(fontsize=7, loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False)
    return figure
