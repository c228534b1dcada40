"""The sections that open a report: how often the tags are right, which to accept, and where they go wrong."""

from typing import Any

import numpy as np

from symnet_fast.errors import without_secrets
from symnet_fast.reporting import charts
from symnet_fast.reporting.page import Cell, Page
from symnet_fast.reporting.sheets import thumbnails
from symnet_fast.tagging.deployed import Choice, Deployed
from symnet_fast.workflows.inputs import RowNames

_MISTAKES = 24


def add_tag_sections(page: Page, deployed: Deployed, names: RowNames) -> None:
    figures = deployed.figures()
    _accuracy(page, deployed, figures)
    _precision(page, deployed, figures)
    page.section("Reliability", "A score can be read as a probability as far as its line follows the diagonal.")
    page.figure(charts.reliability({name: part.reliability for name, part in deployed.parts.items()}), "reliability")
    for name, choice in deployed.choices.items():
        if choice.labelled.any():
            _confusions(page, name, choice)
    _confident_mistakes(page, deployed, names)


def _accuracy(page: Page, deployed: Deployed, figures: dict[str, Any]) -> None:
    page.section("Deployed accuracy", "How often the tag that symnet score writes is right, with the same options.")
    rows: list[list[Cell]] = [[name, part.accuracy, part.reliability.error] for name, part in deployed.parts.items()]
    rows += [[f"pair, where it is {kind}", figures[kind], None] for kind in ("seen", "unseen") if kind in figures]
    page.table(["Part of the tag", "Accuracy", "Calibration error"], rows)
    if count := figures.get("no_candidate_images"):
        page.paragraph(f"{count:,} images cannot be right, because their pair is no candidate.")
    if "unknown" in figures:
        page.paragraph(f"{figures['unknown']:.1%} of the images are flagged as unknown.")


def _precision(page: Page, deployed: Deployed, figures: dict[str, Any]) -> None:
    page.section("Precision against coverage", "Accepting only the highest scores leaves fewer tags, and better ones.")
    page.figure(charts.precision_curves({name: part.curve for name, part in deployed.parts.items()}), "precision")
    if "by_target" in figures:
        page.paragraph("What a target precision accepts here, with the thresholds that the model stores:")
        page.table(
            ["Part of the tag", "Target", "Precision", "Share accepted"],
            [(name, *row.values()) for name, rows in figures["by_target"].items() for row in rows],
        )


def _confusions(page: Page, part: str, choice: Choice) -> None:
    names, counts = choice.names, np.zeros((len(choice.names),) * 2, np.int64)
    np.add.at(counts, (choice.truth[choice.labelled], choice.given[choice.labelled]), 1)
    images, mistakes = counts.sum(axis=1), counts - np.diag(counts.diagonal())
    shares = counts / images.clip(1)[:, None]
    page.section(f"Confusions: {part}", "The hardest first. In the matrix, each row sums to 1.")
    rows = []
    for label in np.argsort(shares.diagonal(), kind="stable"):
        if images[label]:
            taken_for = names[mistakes[label].argmax()] if mistakes[label].any() else ""
            rows.append((names[label], float(shares[label, label]), int(images[label]), taken_for))
    with page.side_by_side():
        page.table(["Label", "Accuracy", "Images", "Most often taken for"], rows)
        page.figure(charts.matrix(shares, names, "label", "tag", signed=False), f"confusions: {part}")


def _confident_mistakes(page: Page, deployed: Deployed, names: RowNames) -> None:
    whole = deployed.whole
    wrong = np.flatnonzero(whole.labelled & ~whole.right)
    worst = wrong[np.argsort(-whole.scores[wrong], kind="stable")[:_MISTAKES]]
    page.section(
        "Confident mistakes",
        "The wrong tags with the highest scores. Often it is the label that is wrong: symnet review finds those."
        if len(worst)
        else "There is no wrong tag.",
    )
    joint = " " if "pair" in deployed.parts else ", "
    cards = []
    for row, photo in zip(worst, thumbnails(names.pictures, worst.tolist()), strict=True):
        label = joint.join(choice.names[choice.truth[row]] for choice in deployed.choices.values())
        tag = joint.join(choice.names[choice.given[row]] for choice in deployed.choices.values())
        lines = [without_secrets(names.ids[row]), f"Label: {label}", f"Tag: {tag}, {whole.scores[row]:.2f}"]
        cards.append((photo, lines))
    page.cards(cards)
    if len(worst) and names.pictures is None:
        page.paragraph("To see the photos, give the table an image column.")
