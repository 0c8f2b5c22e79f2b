"""Whole wakes, with a real API server and Kubernetes' real controllers."""

import time
from collections.abc import Sequence

from harness import objects, wakegate
from harness.apiserver import ApiServer
from harness.figures import Result, median_of
from harness.keda import Keda
from harness.kubelet import POD_PORT, START_SECONDS, Kubelet, call, in_background, watch
from harness.lab import Lab
from harness.objects import Object
from harness.system import REPOSITORY, Failure, wait_for
from harness.wakegate import ADMIN_PORT, Server
from harness.wire import Client, milliseconds, receive_stamped, request, stamp_arrivals

_PERIOD_SECONDS = 10
_DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
#: KEDA's default limits on its calls to the API server.
_KEDA_RATE, _KEDA_BURST = 20, 30
#: Between wakes that are not meant to compete. It is no multiple of the interval of wakegate's probes.
_GAP_SECONDS = 0.407


def cold_start(lab: Lab) -> Result:
    rounds, crowd_size = lab.rounds(21), lab.size(60)
    probed, unprobed, crowd = (
        [f"{group}-{number}" for number in range(count)]
        for group, count in (("probed", rounds), ("unprobed", rounds), ("crowd", crowd_size))
    )
    api = ApiServer(lab)
    api.install(REPOSITORY / "tests/operator/scaledobject-crd.yaml")
    kubelet = Kubelet(lab, api)
    api.create([item for name in probed + unprobed + crowd for item in _app(name)])
    for name in unprobed:
        call(api, "POST", "/apis/wakegate.dev/v1alpha1/namespaces/default/routepolicies", _without_probes(name))
    scaled: dict[str, int] = {}
    settled: set[str] = set()

    def on_deployment(_: str, deployment: Object) -> None:
        name = deployment["metadata"]["name"]
        if deployment["spec"]["replicas"] > 0:
            scaled.setdefault(name, time.time_ns())
        elif len(deployment["status"].get("conditions", [])) == 2:
            settled.add(name)

    watch(api, _DEPLOYMENTS, on_deployment)
    wait_for("the controllers to settle", lambda: len(settled) == 2 * rounds + crowd_size)
    interceptor = wakegate.interceptor(lab, api.kubeconfig)
    api.create([objects.endpoints("admin", (interceptor.ip, ADMIN_PORT))])
    scaler = wakegate.scaler(lab, api.kubeconfig, "default", "admin")
    time.sleep(2)

    def until_scaled(wakes: dict[str, tuple[int, int]]) -> list[float]:
        return [milliseconds(sent, scaled[name]) for name, (sent, _) in wakes.items()]

    def after_listening(wakes: dict[str, tuple[int, int]]) -> list[float]:
        return [milliseconds(kubelet.opened[name], answered) for name, (_, answered) in wakes.items()]

    with_probes, without_probes = (_wake(lab, interceptor, names, _GAP_SECONDS) for names in (probed, unprobed))
    keda = Keda(lab, scaler.plain)
    keda.follow(crowd)
    in_background(lambda: _throttled_keda(api, keda, crowd, scaled))
    together = _wake(lab, interceptor, crowd, 0)

    reply = f"From the app's port opening to the first reply, {_PERIOD_SECONDS} s probe period"
    whole = [milliseconds(*wake) for wake in with_probes.values()]
    figures = [
        median_of(reply, after_listening(with_probes), "ms"),
        median_of(f"{reply}, `probePods: false`", after_listening(without_probes), "ms"),
        median_of(f"From a request to its reply, for an app that starts in {START_SECONDS:.0f} s", whole, "ms"),
        median_of("From a request to `/scale`, with no KEDA running", until_scaled(with_probes), "ms"),
        median_of(f"From a request to `/scale`, {crowd_size} apps at once", until_scaled(together), "ms"),
    ]
    details = [
        f"slowest until /scale: {max(until_scaled(with_probes)):.0f} ms alone, "
        f"{max(until_scaled(together)):.0f} ms in the crowd",
        f"peak memory: interceptor {interceptor.process.peak_memory():.1f} MiB, "
        f"scaler {scaler.process.peak_memory():.1f} MiB",
    ]
    return Result(figures, details)


def _wake(lab: Lab, interceptor: Server, names: Sequence[str], gap: float) -> dict[str, tuple[int, int]]:
    """Sends each app its first request. Gives the time at which each was sent, and at which it was answered."""
    clients = {name: lab.enter_context(Client(interceptor.plain)).socket for name in names}
    sent = {}
    for name, client in clients.items():
        stamp_arrivals(client)
        sent[name] = time.time_ns()
        client.sendall(request(objects.host_of(name)))
        time.sleep(gap)
    wakes = {}
    for name, client in clients.items():
        reply, answered = receive_stamped(client)
        if not reply.startswith(b"HTTP/1.1 200") or answered is None:
            raise Failure(f"{name} answered {reply[:200]!r} at {answered}")
        wakes[name] = (sent[name], answered)
    return wakes


def _throttled_keda(api: ApiServer, keda: Keda, names: Sequence[str], scaled: dict[str, int]) -> None:
    """Spends KEDA's calls on each push: two on `/scale` if the workload is at zero, and one on the ScaledObject."""
    due = 0.0
    with api.session() as session:

        def limited(method: str, path: str, body: bytes | None = None) -> bytes:
            nonlocal due
            due = max(due, time.monotonic() - _KEDA_BURST / _KEDA_RATE) + 1 / _KEDA_RATE
            time.sleep(max(0, due - time.monotonic()))
            session.send(method, path, body, "application/merge-patch+json")
            return session.reply()

        for name in names:
            keda.activation(name)
            if name not in scaled:
                limited("GET", f"{_DEPLOYMENTS}/{name}/scale")
                limited("PATCH", f"{_DEPLOYMENTS}/{name}/scale", b'{"spec": {"replicas": 1}}')
            limited("GET", f"/apis/keda.sh/v1alpha1/namespaces/default/scaledobjects/{name}")


def _named(version: str, kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec}


def _app(name: str) -> list[Object]:
    labels = {"app": name}
    probe = {"httpGet": {"path": "/ready", "port": POD_PORT}, "periodSeconds": _PERIOD_SECONDS}
    pod = {"containers": [{"name": "app", "image": "app", "readinessProbe": probe}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    trigger = {"type": "external-push", "metadata": {"scalerAddress": "scaler:9090", "interceptorRoute": name}}
    return [
        _named(
            "apps/v1", "Deployment", name, {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
        ),
        _named("v1", "Service", name, {"selector": labels, "ports": [{"port": 80, "targetPort": POD_PORT}]}),
        _named("keda.sh/v1alpha1", "ScaledObject", name, {"scaleTargetRef": {"name": name}, "triggers": [trigger]}),
        objects.route(name),
    ]


def _without_probes(name: str) -> Object:
    spec = {"targetRefs": [{"kind": "InterceptorRoute", "name": name}], "wake": {"probePods": False}}
    return _named("wakegate.dev/v1alpha1", "RoutePolicy", name, spec)
