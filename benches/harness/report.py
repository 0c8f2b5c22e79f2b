"""Results as text, and on disk between runs."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from .figures import Figure, Result
from .system import TARGET, output, tool

HEADINGS = ["row", "work", "measured", "quartiles"]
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
    figures = [Figure(**each) for each in saved["result"]["figures"]]
    return Record(row, Result(figures, saved["result"]["details"]), saved["machine"], saved["programs"])


def _number(value: float, unit: str) -> str:
    if unit == "x" or (abs(value) < 10 and unit):
        return f"{value:.2f}"
    return f"{value:.1f}" if abs(value) < 100 and unit else f"{value:,.0f}"


def _with_unit(number: str, unit: str) -> str:
    return f"{number}{unit}" if unit in ("x", "%", "") else f"{number} {unit}"


def measured(figure: Figure) -> str:
    return f"{_with_unit(_number(figure.value, figure.unit), figure.unit)} {figure.peer or ''}".strip()


def cells(row: str, figure: Figure) -> list[str]:
    spread = " to ".join(_number(value, figure.unit) for value in figure.spread or ())
    return [row, figure.label, measured(figure), spread]


def table(records: Sequence[Record]) -> str:
    lines = [HEADINGS, *(cells(record.row, figure) for record in records for figure in record.result.figures)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
