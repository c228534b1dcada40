"""Writes the saved results into the README and the manual, and draws their plots.

What stands between `<!-- table RESULT/TABLE -->` and `<!-- end -->` is replaced by that table of results/RESULT.json.
The marker may hold more words, quoted as in a shell:

    RESULT/TABLE    another table; a row with the same text cells as one of an earlier table continues that row
    Column=text     keeps only the rows with one of the texts that are given for that column
    -Column         leaves that column out
"""

import argparse
import re
import shlex
import textwrap
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from bench import plots
from bench.record import RESULTS, Figure, Result, Row, Tables
from bench.tables import markdown

ROOT = Path(__file__).parents[1]

_PICTURES: dict[str, tuple[Callable[..., None], list[str]]] = {
    "speed.png": (plots.draw_speed, ["precisions"]),
    "choices.png": (plots.draw_choices, ["distill-fashion", "fine-tune-fashion"]),
    "labels.png": (plots.draw_labels, ["names-fashion", "names-cards", "names-grocery"]),
}
_PAGE_WIDTH = 120
_MARKER = re.compile(r"^<!-- table (.*) -->$", re.MULTILINE)
_BLOCK = re.compile(_MARKER.pattern + r"(?:\n(?!<!-- table ).*)*?\n<!-- end -->$", re.MULTILINE)
_SPREADS = {
    "mean": "the mean ± standard deviation",
    "median": "the median ± half the interquartile range",
    "mean with a 95% interval": "the mean ± its 95% interval",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if anything is out of date")


def run(options: argparse.Namespace) -> Tables:
    stale = []
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        text = page.read_text(encoding="utf-8")
        try:
            current = with_tables(text)
        except ValueError as error:
            raise SystemExit(f"{page.name}: {error}") from error
        if current != text:
            stale.append(page.name)
            if not options.check:
                page.write_text(current, encoding="utf-8")
    for name, (draw, sources) in _PICTURES.items():
        picture = ROOT / "docs/pictures" / name
        results = [Result.load(RESULTS / f"{source}.json") for source in sources]
        if not plots.shows(picture, *results):
            stale.append(name)
            if not options.check:
                draw(picture, *results)
    if options.check and stale:
        raise SystemExit(f"out of date: {', '.join(stale)}; run `python -m bench docs`")
    return {"rewritten": [{"File": name} for name in stale]}


def with_tables(text: str, results: Path = RESULTS) -> str:
    if len(_MARKER.findall(text)) != len(_BLOCK.findall(text)):
        raise ValueError("a table has no `<!-- end -->`")
    return _BLOCK.sub(lambda block: f"<!-- table {block[1]} -->\n{_table(block[1], results)}\n<!-- end -->", text)


def _table(marker: str, results: Path) -> str:
    rows, hidden, wanted = list[Row](), set[str](), defaultdict[str, set[str]](set)
    commands = defaultdict[str, list[str]](list)  # by the conditions that they ran under
    for word in shlex.split(marker):
        if word.startswith("-"):
            hidden.add(word[1:])
        elif "=" in word:
            column, _, text = word.partition("=")
            wanted[column].add(text)
        else:
            result, own = _source(word, results)
            rows = _joined(rows, own)
            commands[_conditions(result, own)].append(result.command)
    if unknown := hidden - {column for row in rows for column in row}:
        raise ValueError(f"`{marker}` has no column {min(unknown)!r}")
    for column, texts in wanted.items():
        if unknown := texts - {str(row.get(column)) for row in rows}:
            raise ValueError(f"`{marker}` has no row whose {column} is {min(unknown)!r}")
    shown = [
        {column: cell for column, cell in row.items() if column not in hidden}
        for row in rows
        if all(str(row.get(column)) in texts for column, texts in wanted.items())
    ]
    return f"{markdown(shown)}\n\n{_caption(commands)}"


def _source(word: str, results: Path) -> tuple[Result, list[Row]]:
    name, _, title = word.partition("/")
    if not (path := results / f"{name}.json").exists():
        raise ValueError(f"there is no result {path.name}")
    if title not in (result := Result.load(path)).tables:
        raise ValueError(f"{path.name} has no table {title!r}, only {', '.join(result.tables)}")
    return result, result.tables[title]


def _joined(earlier: list[Row], later: list[Row]) -> list[Row]:
    def case(row: Row) -> dict[str, str]:
        return {column: cell for column, cell in row.items() if isinstance(cell, str)}

    added = []
    for row in later:
        same = next((old for old in earlier if case(old) == case(row)), None)
        if same is None:
            added.append(dict(row))
        elif clashes := {column for column in row if isinstance(same.get(column), Figure)}:
            raise ValueError(f"two tables give {min(clashes)!r} for {case(row)}")
        else:
            same.update(row)
    return earlier + added


def _caption(commands: dict[str, list[str]]) -> str:
    text = " ".join(f"`{'` and `'.join(dict.fromkeys(own))}` {conditions}" for conditions, own in commands.items())
    return textwrap.fill(f"<sub>{text}</sub>", _PAGE_WIDTH, break_long_words=False, break_on_hyphens=False)


def _conditions(result: Result, rows: list[Row]) -> str:
    """The hardware, what the spreads are, and any note. The libraries' versions stay in the result's file."""
    machine = result.machine
    threads = {None: None, "1": "1 thread"}.get(count := machine.get("Threads"), f"{count} threads")
    hardware = [machine.get("GPU"), machine["Processor"], machine.get("Kernel", "").partition(",")[0], threads]
    figures = [cell for row in rows for cell in row.values() if isinstance(cell, Figure) and cell.spread is not None]
    spreads = []
    for average, words in _SPREADS.items():
        if runs := sorted({figure.runs for figure in figures if figure.average == average}):
            spreads.append(f"{words} of {' to '.join(map(str, sorted({runs[0], runs[-1]})))} runs")
    sentences = [
        f"on {', '.join(filter(None, hardware))}",
        f"Spreads give {', or '.join(spreads)}" if spreads else None,
        machine.get("Note"),
    ]
    return " ".join(f"{sentence}." for sentence in sentences if sentence)
