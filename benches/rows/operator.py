"""The operator against a real API server, with the route kind that gives it the most to write."""

import time

from harness import objects, wakegate
from harness.apiserver import ApiServer
from harness.figures import Figure, Result
from harness.lab import Lab
from harness.system import REPOSITORY, wait_for
from harness.wakegate import Server

_WRITTEN = ("scaledobjects", "httpscaledobjects", "events")
#: Longer than a watch lasts, so that each is renewed.
_QUIET_SECONDS = 20
_PATIENCE = 1800


def memory_and_writes(lab: Lab) -> Result:
    count = lab.size(10_000)
    api = ApiServer(lab)
    api.install(REPOSITORY / "tests/operator/scaledobject-crd.yaml")
    names = [objects.app_name(number) for number in range(count)]
    api.create([make(name) for name in names for make in (objects.service, objects.http_scaled_object)])

    def writes() -> int:
        counts = api.writes()
        return sum(counts[resource] for resource in _WRITTEN)

    before, began = writes(), time.monotonic()
    first = wakegate.operator(lab, api.kubeconfig)
    _wait_until_idle(first)
    wait_for("every ScaledObject", lambda: api.writes()["scaledobjects"] >= count, pause=1)
    seconds, first_peak = time.monotonic() - began, first.process.peak_memory()
    first.process.stop()

    time.sleep(1)
    written = writes()
    restarted = wakegate.operator(lab, api.kubeconfig)
    _wait_until_idle(restarted)
    time.sleep(_QUIET_SECONDS)
    restarted_peak = restarted.process.peak_memory()

    label = f"Operator, {count:,} routes"
    figures = [
        Figure(f"{label}: peak memory", max(first_peak, restarted_peak), "MiB"),
        Figure(f"{label}: writes when nothing changes", writes() - written, ""),
    ]
    details = [
        f"first start: {written - before:,} writes in {seconds:.0f} s, peak {first_peak:.1f} MiB",
        f"restart: peak {restarted_peak:.1f} MiB",
    ]
    return Result(figures, details)


def _wait_until_idle(operator: Server) -> None:
    def is_idle() -> bool:
        # The first has no series until everything has been listed.
        gauges = ("wakegate_operator_objects_not_ready", "wakegate_operator_pending_objects")
        return all(wakegate.metric(operator, gauge) == 0 for gauge in gauges)

    wait_for("every route to be Ready", is_idle, _PATIENCE, pause=0.5)
