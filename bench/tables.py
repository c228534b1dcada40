"""Writes a table of figures as Markdown."""

from bench.record import Figure, Row


def markdown(rows: list[Row]) -> str:
    """Columns come in the order that they are first met. Those with figures are aligned to the right."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    rules = ["--:" if any(isinstance(row.get(column), Figure) for row in rows) else "---" for column in columns]
    cells = (["" if row.get(column) is None else str(row[column]) for column in columns] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in (columns, rules, *cells))
