"""Lays a report's figures out as tables of text, for the page and for the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass

from contextcodec.model.evaluation.intervals import Estimate
from contextcodec.model.evaluation.report import ConditionReport, Report, Row
from contextcodec.model.evaluation.scores import FIGURES


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str = ""
    shortfall: str = ""
    """How many clips it rests on, if not on all."""


@dataclass(frozen=True)
class Table:
    corner: str
    figures: list[str]
    rows: dict[str, list[Cell]]


def condition_tables(condition: ConditionReport, clips: int) -> list[Table]:
    """The figures, the change from the baseline and the differences from peers: those that have anything in them."""
    versus = {f"{ours} minus {peer}": row for ours, rows in condition.versus.items() for peer, row in rows.items()}
    tables = [
        _table("Codec", condition.codecs, clips, "-"),
        _table(f"Change from {condition.baseline}", condition.change, clips, "+"),
        _table("Difference", versus, clips, "+"),
    ]
    return [table for table in tables if table.figures]


def _table(corner: str, rows: dict[str, Row], clips: int, sign: str) -> Table:
    figures = [name for name in FIGURES if any(name in row for row in rows.values())]
    cells = {
        label: [_cell(row.get(name), f"{sign}z.{FIGURES[name].decimals}f", clips) for name in figures]
        for label, row in rows.items()
    }
    return Table(corner, figures, cells)


def _cell(estimate: Estimate | None, style: str, clips: int) -> Cell:
    if estimate is None:
        return Cell("none")
    interval = "[{:{style}}, {:{style}}]".format(*estimate.interval, style=style) if estimate.interval else ""
    return Cell(format(estimate.value, style), interval, f"n={estimate.clips}" if estimate.clips < clips else "")


def terminal_lines(report: Report) -> Iterator[str]:
    """Intervals are left to the page, or the lines would not fit."""
    for name, condition in report.conditions.items():
        yield f"{name}: {condition.description}"
        for table in condition_tables(condition, report.scored)[: 2 if condition.baseline else 1]:
            lines = [[table.corner, *table.figures]]
            lines += [[label, *(f"{c.value} {c.shortfall}".strip() for c in row)] for label, row in table.rows.items()]
            first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
            for label, *cells in lines:
                yield "  ".join(["", label.ljust(first), *map(str.rjust, cells, widths)])
        yield ""
    yield f"Scored {report.scored} of {report.files} files ({report.seconds:.0f} s) with the model {report.model}."
    yield from map(str, report.problems)
    yield from report.notes
