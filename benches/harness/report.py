"""Results as text, and on disk between runs."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from .figures import Figure, Result, Target
from .system import TARGET, output, tool

HEADINGS = ["row", "work", "measured", "quartiles", "must reach", "aim", "result"]
_RESULTS = TARGET / "bench"
_VERSIONS = {
    "nginx": ("-v", r"nginx/([\d.]+)"),
    "haproxy": ("-v", r"version ([\d.]+)"),
    "kube-apiserver": ("--version", r"v([\d.]+)"),
}


@dataclass(frozen=True)
class Record:
    """A row's result, with what it was measured on."""

    row: str
    result: Result
    machine: str
    programs: list[str]


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = os.uname().release.split("-")[0]
    return f"{os.cpu_count()} cores of {model[1] if model else os.uname().machine}, Linux {kernel}"


def programs(names: Sequence[str]) -> list[str]:
    found = []
    for name, (flag, pattern) in _VERSIONS.items():
        if name in names and (version := re.search(pattern, output(tool(name), flag))):
            found.append(f"{name} {version[1]}")
    return found


def save(record: Record) -> None:
    _RESULTS.mkdir(parents=True, exist_ok=True)
    (_RESULTS / f"{record.row}.json").write_text(json.dumps(asdict(record), indent=1))


def forget(row: str) -> None:
    (_RESULTS / f"{row}.json").unlink(missing_ok=True)


def load(row: str) -> Record | None:
    path = _RESULTS / f"{row}.json"
    if not path.exists():
        return None
    saved = json.loads(path.read_text())
    figures = [
        Figure(**each | {"target": each["target"] and Target(**each["target"])}) for each in saved["result"]["figures"]
    ]
    return Record(row, Result(figures, saved["result"]["details"]), saved["machine"], saved["programs"])


def _number(value: float, unit: str) -> str:
    if unit == "x" or (abs(value) < 10 and unit):
        return f"{value:.2f}"
    return f"{value:.1f}" if abs(value) < 100 and unit else f"{value:,.0f}"


def _with_unit(number: str, unit: str) -> str:
    return f"{number}{unit}" if unit in ("x", "%", "") else f"{number} {unit}"


def measured(figure: Figure) -> str:
    number, target = _number(figure.value, figure.unit), figure.target
    # A narrow miss must not be rounded onto its target.
    if target and figure.is_short and number == _number(target.must, figure.unit):
        number = f"{figure.value:.3f}"
    return f"{_with_unit(number, figure.unit)} {figure.peer or ''}".strip()


def cells(row: str, figure: Figure) -> list[str]:
    spread = " to ".join(_number(value, figure.unit) for value in figure.spread or ())
    bounds = ["", ""]
    if target := figure.target:
        sign = "≥" if target.higher_is_better else "≤"
        bounds = [
            "" if bound is None else f"{sign} {_with_unit(f'{bound:g}', figure.unit)}"
            for bound in (target.must, target.aim)
        ]
    return [row, figure.label, measured(figure), spread, *bounds, figure.verdict]


def table(records: Sequence[Record]) -> str:
    lines = [HEADINGS, *(cells(record.row, figure) for record in records for figure in record.result.figures)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
