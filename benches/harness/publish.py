"""Writes the saved results into docs/benchmarks.md, between its markers, and draws the chart."""

import re
from collections.abc import Iterable, Sequence

from . import chart, report
from .report import Record
from .system import REPOSITORY, Failure

_PAGE = REPOSITORY / "docs/benchmarks.md"
_CHART = REPOSITORY / "docs/benchmarks.svg"


def publish(rows: Sequence[str]) -> None:
    saved = {row: report.load(row) for row in rows}
    records = [record for record in saved.values() if record]
    missing = [row for row, record in saved.items() if record is None]
    machines = sorted({record.machine for record in records})
    if not records:
        raise Failure("there are no saved results to publish: run some rows first")
    if len(machines) > 1:
        raise Failure(f"the saved results are from several machines: {'; '.join(machines)}")

    programs = sorted({program for record in records for program in record.programs})
    figures = [f"Measured on {', '.join([*machines, *programs])}."]
    compared = [figure for record in records for figure in record.result.figures if figure.is_speed_ratio]
    if compared:
        _CHART.write_text(chart.draw(compared))
        figures.append(f"![Requests per CPU-second, as a ratio to the peer]({_CHART.name})")
    figures.append(_table(records))
    if missing:
        figures.append(f"Not measured: {', '.join(f'`{row}`' for row in missing)}.")

    page = _PAGE.read_text()
    for marker, text in (
        ("figures", "\n\n".join(figures)),
        ("details", _details(records)),
    ):
        found = re.search(f"<!-- {marker} -->\n(.*)<!-- /{marker} -->", page, re.DOTALL)
        if found is None:
            raise Failure(f"{_PAGE} lacks the markers <!-- {marker} --> and <!-- /{marker} -->")
        page = f"{page[: found.start(1)]}\n{text}\n\n{page[found.end(1) :]}"
    _PAGE.write_text(page)
    print(f"published {len(records)} of {len(rows)} rows in {_PAGE.relative_to(REPOSITORY)}")


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(records: Sequence[Record]) -> str:
    lines = [_line(report.HEADINGS), _line("---" for _ in report.HEADINGS)]
    lines += [_line(report.cells(f"`{each.row}`", figure)) for each in records for figure in each.result.figures]
    return "\n".join(lines)


def _details(records: Sequence[Record]) -> str:
    lines = [_line([f"`{record.row}`", "<br>".join(record.result.details)]) for record in records]
    return "\n".join([_line(["row", "medians and other readings"]), _line(["---", "---"]), *lines])
