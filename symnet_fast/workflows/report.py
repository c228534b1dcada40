"""From a model and a labelled split to one HTML page."""

from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.errors import SymNetError, import_extra, quoted, without_library_noise
from symnet_fast.features.listing import Listing, in_table
from symnet_fast.files import is_path, replacing, require_output
from symnet_fast.metrics.attributes import correlation_of
from symnet_fast.metrics.curve import accuracy, sweep
from symnet_fast.model.scores import distance
from symnet_fast.options.commands import Report
from symnet_fast.options.groups import Compute
from symnet_fast.options.keywords import takes
from symnet_fast.reporting import charts
from symnet_fast.reporting.axioms import Probe, probe
from symnet_fast.reporting.page import Cell, Page
from symnet_fast.reporting.sheets import thumbnail
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.tagging.figures import HEADLINES, ScoredSplit
from symnet_fast.tagging.models import symnet_task_for
from symnet_fast.workflows.inputs import labelled

_PROBED, _DRAWN, _SAMPLES = 2000, 30, 16  # images


@takes(Report)
def report(options: Report) -> None:
    """Writes a page that needs no other file and no network."""
    out, split = require_output(options.out, options.inputs), options.split
    import_extra("matplotlib", "plot")
    task = symnet_task_for(options.model, Compute(device=options.device))
    model, scorer = task.model, task.scorer
    dataset, _ = labelled(options, FeatureReader(options, model), only_split=split)
    scored = task.score_split(dataset, split, options)
    figures = task.figures(scored)

    page = Page("SymNet report" + (f": {Path(options.model).name}" if is_path(options.model) else ""))
    page.paragraph(
        f"{len(scored.rows):,} {split} images of {options.data_name.name}, scored on the {scorer.backend} backend."
    )
    page.table(["Figure", "Value"], [(title, figures[key]) for key, title in HEADLINES.items() if key in figures])
    with without_library_noise():  # such as of letters that the charts' font lacks
        if history := model.training_record.get("history"):
            page.section("Training", "Each loss term, and the validation figure that chose the epoch.")
            page.figure(charts.training_curves(history, model.training_record["best_epoch"]), "training curves")
        _SECTIONS[model.kind](page, scored, figures)
        probed = probe(scorer, scored.rows, _PROBED)
        if probed is not None:
            _axioms(page, probed, model.architecture.distance)
        _correlations(page, scored, dataset, probed)
        _samples(page, scored, scorer, np.flatnonzero(dataset.split == split), _pictures(options, len(dataset)))
    with replacing(out) as partial:
        partial.write_text(page.html(), encoding="utf-8", errors="backslashreplace")


def _pair_sections(page: Page, scored: ScoredSplit, figures: dict[str, Any]) -> None:
    _curve(page, scored)
    _confusions(page, scored)


def _attribute_sections(page: Page, scored: ScoredSplit, figures: dict[str, Any]) -> None:
    page.section("Attributes", "The hardest first.")
    rows = sorted(figures["attributes"].items(), key=lambda item: item[1]["auc"])
    page.table(["Attribute", "AUC", "Average precision", "Images"], [(name, *row.values()) for name, row in rows])
    if figures["left_out"]:
        page.paragraph(f"Left out, because they never vary in this split: {quoted(figures['left_out'])}.")
    _mistaken_for(page, scored)


_SECTIONS = {"pairs": _pair_sections, "attributes": _attribute_sections}


def _curve(page: Page, scored: ScoredSplit) -> None:
    ranking, bias = scored.ranking(scored.candidates("closed")), float(scored.model.unseen_bias[0])
    if not ranking.has_both_groups:
        page.section("Seen and unseen pairs", "There is no curve: it needs images of both seen and unseen pairs.")
        return
    seen, unseen = (float(accuracy(ranking, group, [bias])[0]) for group in (True, False))
    page.section(
        "Seen and unseen pairs",
        f"A bias on unseen pairs trades one accuracy for the other. At the model's own bias, {bias:.2f}, "
        f"they are {seen:.3f} on seen pairs and {unseen:.3f} on unseen ones.",
    )
    curve = sweep(ranking)
    page.figure(charts.seen_unseen_curve(curve.seen, curve.unseen, (seen, unseen)), "seen against unseen accuracy")


def _confusions(page: Page, scored: ScoredSplit) -> None:
    names, counts = scored.rows.attributes, np.zeros((len(scored.rows.attributes),) * 2, np.int64)
    np.add.at(counts, (scored.rows.attribute, scored.logits.argmax(dim=1).numpy()), 1)
    images, mistakes = counts.sum(axis=1), counts - np.diag(counts.diagonal())
    shares = counts / images.clip(1)[:, None]
    page.section("Attributes", "The hardest first. In the matrix, each row sums to 1.")
    page.table(
        ["Attribute", "Accuracy", "Images", "Most often taken for"],
        [
            (names[a], float(shares[a, a]), int(images[a]), names[mistakes[a].argmax()] if mistakes[a].any() else "")
            for a in np.argsort(shares.diagonal())
            if images[a]
        ],
    )
    page.figure(charts.matrix(shares, names, "true", "predicted", signed=False), "confusion matrix")


def _mistaken_for(page: Page, scored: ScoredSplit) -> None:
    present = scored.rows.present
    has, wrong = present.astype(np.float32), ((scored.logits.numpy() > 0) & ~present).astype(np.float32)
    page.paragraph("Of the images that have one attribute and lack another, the share wrongly given the other:")
    shares = has.T @ wrong / (has.T @ (1 - has)).clip(1)
    page.figure(charts.matrix(shares, scored.rows.attributes, "has", "wrongly given", signed=False), "confusions")


def _axioms(page: Page, probed: Probe, kind: str) -> None:
    def gap(first: torch.Tensor, second: torch.Tensor) -> float:
        return float(distance(first, second, kind).mean())

    real = float(np.mean([gap(probed.f, moved) for _, moved in probed.changes.values()]))
    page.section(
        "Axioms",
        f"An image f has attribute a and lacks b. Each axiom says that two embeddings are equal. "
        f"Over {len(probed.rows):,} images, a real change (f +b or f -a) moves f by {real:.3f} on average, "
        "so an axiom holds as far as its gap is a small share of that.",
    )
    gaps = {name: gap(first[1], second[1]) for name, (first, second) in probed.axioms.items()}
    page.table(
        ["Axiom", "Should be equal", "Mean gap", "Share of a real change"],
        [(n, f"{one[0]} and {other[0]}", gaps[n], gaps[n] / (real or 1)) for n, (one, other) in probed.axioms.items()],
    )
    views = {name: list(sides) for name, sides in probed.axioms.items() if name != "Invertibility, removing"}
    views["Symmetry, adding"].append(probed.changes["add"])
    views["Symmetry, removing"].append(probed.changes["remove"])
    page.paragraph(f"t-SNE views of up to {_DRAWN} images. Each line joins two points that should be equal.")
    drawn = {name: {label: side[:_DRAWN].cpu().numpy() for label, side in sides} for name, sides in views.items()}
    page.figure(charts.tsne_views(drawn), "t-SNE views of the axioms")


def _correlations(page: Page, scored: ScoredSplit, dataset: Dataset, probed: Probe | None) -> None:
    model = scored.model
    if dataset.is_multi_attribute:
        source = dataset.only("train") if "train" in dataset.split else scored.rows
        correlation = correlation_of(source.in_vocabulary(model.attributes, model.objects).present)
        text = f"Between attributes, over the {source.split[0]} images."
    else:
        correlation = correlation_of(scored.seen.T)
        text = (
            "An image has one attribute, so this is the correlation between the sets of objects that they train with."
        )
    page.section("Correlation", text)
    page.figure(charts.matrix(correlation, model.attributes, "", "", signed=True), "correlation matrix")
    if probed is not None:
        related = (scored.rows.present[probed.rows] * correlation[probed.absent]).sum(axis=1)
        moved = distance(probed.f, probed.without_absent, model.architecture.distance).cpu().numpy()
        page.paragraph("Removing an absent attribute should move an image further if it is related to those present.")
        page.figure(charts.distance_against_correlation(related, moved), "distance against correlation")


def _pictures(options: Report, rows: int) -> Listing | None:
    """If the data names its images, and no row was skipped, which would shift them."""
    with suppress(SymNetError):
        table = read_labels(options.data, ("image",), options.classes).table
        if "image" in table.columns and len(table) == rows:
            return in_table(table)
    return None


def _samples(
    page: Page, scored: ScoredSplit, scorer: Scorer, places: NDArray[np.int64], pictures: Listing | None
) -> None:
    data, rows = scored.rows, []
    for row in np.sort(np.random.default_rng(0).permutation(len(data))[:_SAMPLES]):
        truth = (
            f"{', '.join(compress(data.attributes, data.rows(row[None]).present[0]))} {data.objects[data.object[row]]}"
        )
        if data.is_multi_attribute:
            likeliest = scored.attributes[row].exp().topk(min(8, len(data.attributes)))
            guesses = [f"{data.attributes[a]} {score:.2f}" for score, a in zip(*likeliest, strict=True)]
        else:
            truth += "" if scored.seen.ravel()[data.pair[row]] else " (unseen)"
            top = scorer.top_pairs(data.features[row : row + 1], min(3, int(scored.model.known_pairs.sum())))
            guesses = [
                f"{data.attributes[a]} {data.objects[o]} {s:.2f}" for s, a, o in zip(*(t[0] for t in top), strict=True)
            ]
        picture: list[Cell] = [] if pictures is None else [thumbnail(pictures.path(places[row]))]
        rows.append([int(places[row]), *picture, truth, ", ".join(guesses)])
    page.section("Sample predictions", "A random sample. Rows count from 0.")
    page.table(["Row", *["Image"] * (pictures is not None), "Labels", "Likeliest"], rows)
