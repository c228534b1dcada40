"""From a model and a labelled split to one HTML page."""

from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.vocabulary import known_labels
from symnet_fast.errors import import_extra, quoted, without_library_noise, without_secrets
from symnet_fast.files import is_path, replacing
from symnet_fast.metrics.attributes import correlation_of
from symnet_fast.metrics.curve import accuracy, sweep
from symnet_fast.model.scores import distance
from symnet_fast.options.configs import BackboneRequest, Candidates, Compute, LabelledData
from symnet_fast.progress import Progress
from symnet_fast.reporting import charts
from symnet_fast.reporting.axioms import Probe, probe
from symnet_fast.reporting.page import Page
from symnet_fast.reporting.sheets import thumbnails
from symnet_fast.tagging.figures import HEADLINES, ScoredSplit
from symnet_fast.tagging.models import ModelOrPath, symnet_task_for
from symnet_fast.tagging.symnet_task import SymNetTask
from symnet_fast.workflows.inputs import RowNames, labelled, row_names
from symnet_fast.workflows.remembered import with_columns_of
from symnet_fast.workflows.report_tags import add_tag_sections

_PROBED, _DRAWN, _SAMPLES = 2000, 30, 12  # images


def run(
    model_or_path: ModelOrPath,
    candidates: Candidates,
    data: LabelledData,
    request: BackboneRequest,
    split: str,
    out: Path,
    progress: Progress,
) -> None:
    import_extra("matplotlib", "plot")
    task = symnet_task_for(model_or_path, Compute(request.device), candidates)
    model, scorer, data = task.model, task.scorer, with_columns_of(task.model, data)
    task.mention_limits(wide=False)
    dataset, _ = labelled(data, resolve_backbone(request, model), progress, split)
    scored = task.score_split(dataset, split, data, progress)
    figures, deployed, names = task.figures(scored), task.deployed(scored), row_names(data, scored.rows)

    page = Page("SymNet report" + (f": {Path(model_or_path).name}" if is_path(model_or_path) else ""))
    page.paragraph(f"{len(scored.rows):,} {split} images of {data.name.name}, scored on the {scorer.backend} backend.")
    if scored.lacking_labels:
        left_out = f", so {scored.left_out_images:,} more images are left out" if scored.left_out_images else ""
        page.paragraph(f"The model lacks the labels {quoted(list(scored.lacking_labels), 50)}{left_out}.")
    if trained := scored.count_trained_rows():
        page.paragraph(f"The model has trained on {trained:,} of these images, so the figures flatter it.")
    with without_library_noise():  # such as of letters that the charts' font lacks
        if deployed is not None:
            add_tag_sections(page, deployed, names)
        page.section("The paper's figures", "They measure the ranking, whatever the bias or threshold.")
        page.table(["Figure", "Value"], [(title, figures[key]) for key, title in HEADLINES.items() if key in figures])
        if model.kind == "pairs":
            _curve(page, scored)
        elif deployed is None:
            _attribute_sections(page, scored, figures)
        if history := model.training_record.get("history"):
            page.section("Training", "Each loss term, and the validation figure that chose the epoch.")
            page.figure(charts.training_curves(history, model.training_record["best_epoch"]), "training curves")
        probed = probe(scorer, scored.rows, _PROBED)
        if probed is not None:
            _axioms(page, probed, model.architecture.distance)
        _correlations(page, scored, dataset, probed)
        _samples(page, task, scored.rows, names)
    with replacing(out) as partial:
        partial.write_text(page.html(), encoding="utf-8", errors="backslashreplace")


def _attribute_sections(page: Page, scored: ScoredSplit, figures: dict[str, Any]) -> None:
    page.section("Attributes", "The hardest first.")
    rows = sorted(figures["attributes"].items(), key=lambda item: item[1]["auc"])
    page.table(["Attribute", "AUC", "Average precision", "Images"], [(name, *row.values()) for name, row in rows])
    if figures["left_out"]:
        page.paragraph(f"Left out, because they never vary in this split: {quoted(figures['left_out'])}.")
    _mistaken_for(page, scored)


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
        correlation = correlation_of(
            known_labels(source, model.attributes, model.objects)
            .data.in_vocabulary(model.attributes, model.objects)
            .present
        )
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


def _samples(page: Page, task: SymNetTask, data: Dataset, names: RowNames) -> None:
    rows, kind = np.sort(np.random.default_rng(0).permutation(len(data))[:_SAMPLES]), task.model.kind
    sample, cards = data.rows(rows), []
    ranked = task.by_name(sample.features, min({"pairs": 3, "attributes": 8, "groups": 1}[kind], task.count))
    photos = thumbnails(names.pictures, rows.tolist())
    for row, photo, present, object_, entries in zip(rows, photos, sample.present, sample.object, ranked, strict=True):
        label = f"{', '.join(compress(data.attributes, present))} {data.objects[object_]}"
        tags = [f"{entry['score']:.2f} {_spelled(entry, kind)}" for entry in entries]
        cards.append((photo, [without_secrets(names.ids[row]), f"Label: {label.strip()}", *tags]))
    page.section("Sample predictions", "A random sample, with the likeliest tags.")
    page.cards(cards)


def _spelled(entry: dict[str, Any], kind: str) -> str:
    words = [entry.get("label") or entry["attribute"]]
    if kind == "pairs" and "object" in entry:
        words.append(entry["object"])
    if entry.get("unseen"):
        words.append("(unseen)")
    return " ".join(words)
