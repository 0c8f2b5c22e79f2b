#!/usr/bin/env python3
"""Measures wakegate beside nginx and HAProxy. docs/benchmarks.md gives the method.

One row of one binary:    benches/run.py small --binary target/release/wakegate
Two binaries in turns:    benches/run.py small --binary new --against old
"""

import argparse
import http.client
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from harness import peers, publish, report, system
from harness.figures import Result
from harness.lab import Lab, Settings
from harness.report import Record
from harness.system import Failure
from rows import ROWS, Row


def parse_arguments() -> argparse.Namespace:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--binary", type=Path, help="the wakegate to measure (default: a new release build)")
    parser.add_argument("--against", type=Path, metavar="BINARY", help="compare with this build; saves nothing")
    parser.add_argument("--rounds", type=int, help="rounds of interleaved slices (default: by row)")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink sizes, e.g. 0.05, for a trial; saves nothing")
    parser.add_argument(
        "--publish", action="store_true", help="run only the rows named, then put all saved results in docs/"
    )
    arguments = parser.parse_args()
    if arguments.publish and (arguments.against or arguments.scale != 1):
        parser.error("--publish cannot go with --against or --scale, whose results are not saved")
    if unknown := [name for name in arguments.rows if name not in names]:
        parser.error(f"there is no row {unknown[0]}: choose from {', '.join(names)}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    for binary in filter(None, (arguments.binary, arguments.against)):
        if not (binary.is_file() and os.access(binary, os.X_OK)):
            parser.error(f"{binary} is not a program")
    return arguments


def build() -> Path:
    if subprocess.run([system.REPOSITORY / "deploy/release/build.sh"], check=False).returncode != 0:
        raise Failure("the release build failed")
    return system.TARGET / "guided" / "wakegate"


def measure(row: Row, settings: Settings) -> Result:
    with Lab(settings) as lab:
        result = row.measure(lab)
    if settings.against and not row.pairs_builds:
        other = measure(row, replace(settings, binary=settings.against, against=None))
        result.figures += [replace(figure, label=f"{figure.label} (other build)") for figure in other.figures]
        result.details += [f"other build: {line}" for line in other.details]
    return result


def run(rows: list[Row], settings: Settings) -> bool:
    """Tells whether every row could be measured."""
    keeps_results = settings.against is None and settings.rounds is None and settings.scale == 1
    records, failed = [], []
    for row in rows:
        print(f"{row.name}:", flush=True)
        began = time.monotonic()
        if keeps_results:
            report.forget(row.name)
        try:
            record = Record(row.name, measure(row, settings), report.machine(), report.programs(row.tools.split()))
        except (Failure, OSError, http.client.HTTPException) as failure:
            print(f"  FAILED: {failure}", flush=True)
            failed.append(row.name)
            continue
        figures = [f"{figure.label}: {report.measured(figure)}" for figure in record.result.figures]
        for line in [*record.result.details, *figures, f"({time.monotonic() - began:.0f} s)"]:
            print(f"  {line}", flush=True)
        records.append(record)
        if keeps_results:
            report.save(record)
    print(f"\n{report.table(records)}")
    if failed:
        print(f"\nFAILED: {' '.join(failed)}")
    return not failed


def prepare(rows: list[Row], arguments: argparse.Namespace) -> Settings:
    """Returns only inside the network namespace, where the whole program has started again."""
    if not system.is_isolated():
        for name in ["ip", "taskset", *(name for row in rows for name in row.tools.split())]:
            system.tool(name)
        system.run_again_isolated([*sys.argv[1:], f"--binary={arguments.binary or build()}"])
    if any("nginx" in row.tools for row in rows):
        peers.nginx_version()
    system.set_up_namespace()
    cores = system.Cores.choose()
    # Inherited by the load generators.
    os.sched_setaffinity(0, [cores.load])
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    against = arguments.against and arguments.against.resolve()
    return Settings(arguments.binary.resolve(), against, arguments.rounds, arguments.scale, cores)


def main() -> int:
    arguments = parse_arguments()
    succeeded = True
    if arguments.rows or not arguments.publish:
        rows = [row for row in ROWS if row.name in arguments.rows or not arguments.rows]
        succeeded = run(rows, prepare(rows, arguments))
    if arguments.publish:
        publish.publish([row.name for row in ROWS])
    return 0 if succeeded else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"run.py: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
