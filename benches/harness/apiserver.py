"""A real kube-apiserver and etcd, with wakegate's CRDs."""

import http.client
import json
import re
import ssl
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from .lab import Lab
from .objects import Object, collection
from .replay import kubeconfig
from .system import REPOSITORY, Failure, tool, wait_for

_ADDRESS = ("10.244.0.1", 6443)
_TOKEN = "bench"
_WRITERS = 8


class Session:
    """One connection. A request can be sent and its reply read later."""

    def __init__(self, certificate: Path) -> None:
        context = ssl.create_default_context(cafile=certificate)
        self.connection = http.client.HTTPSConnection(*_ADDRESS, context=context)

    def close(self) -> None:
        self.connection.close()

    def send(self, method: str, path: str, body: bytes | None = None, content_type: str = "application/json") -> None:
        self.connection.request(method, path, body, {"Authorization": f"Bearer {_TOKEN}", "Content-Type": content_type})

    def reply(self) -> bytes:
        reply = self.connection.getresponse()
        body = reply.read()
        if reply.status >= 300:
            raise Failure(f"the API server answered {reply.status}: {body[:500]!r}")
        return body


class ApiServer:
    def __init__(self, lab: Lab) -> None:
        self._certificate, key = lab.certificate()
        tokens = lab.write("tokens.csv", f"{_TOKEN},bench,bench,system:masters\n")
        etcd = "http://127.0.0.1:2379"
        cores = lab.cores.usable
        options = f"--unsafe-no-fsync --log-level=error --listen-client-urls={etcd} --advertise-client-urls={etcd}"
        lab.start([tool("etcd"), *options.split()], cores, ("127.0.0.1", 2379))
        options = f"""
            --etcd-servers={etcd} --bind-address={_ADDRESS[0]} --advertise-address={_ADDRESS[0]}
            --secure-port={_ADDRESS[1]} --tls-cert-file={self._certificate} --tls-private-key-file={key}
            --token-auth-file={tokens} --authorization-mode=RBAC --service-account-issuer=https://bench
            --service-account-key-file={self._certificate} --service-account-signing-key-file={key}
            --service-cluster-ip-range=10.96.0.0/16 --endpoint-reconciler-type=none
            --enable-priority-and-fairness=false --profiling=false
        """
        # Go's collector would otherwise take a large share of the time to fill the cluster.
        lab.start([tool("kube-apiserver"), *options.split()], cores, _ADDRESS, {"GOGC": "400", "GOMEMLIMIT": "3GiB"})
        for path in ("/readyz", "/api/v1/namespaces/default"):
            self._wait_for(path)
        for crd in sorted((REPOSITORY / "config/crds").glob("*.yaml")):
            self.install(crd)
        cluster = {"server": f"https://{_ADDRESS[0]}:{_ADDRESS[1]}", "certificate-authority": str(self._certificate)}
        self.kubeconfig = kubeconfig(lab, cluster, {"token": _TOKEN})

    def session(self) -> closing[Session]:
        return closing(Session(self._certificate))

    def get(self, path: str) -> bytes:
        with self.session() as session:
            session.send("GET", path)
            return session.reply()

    def install(self, crd: Path) -> None:
        with self.session() as session:
            path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            session.send("POST", path, crd.read_bytes(), "application/yaml")
            spec = json.loads(session.reply())["spec"]
        self._wait_for(f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}")

    def create(self, objects: Sequence[Object]) -> None:
        def create_share(first: int) -> None:
            with self.session() as session:
                for item in objects[first::_WRITERS]:
                    session.send("POST", collection(item), json.dumps(item).encode())
                    session.reply()

        writers = ThreadPoolExecutor(_WRITERS)
        try:
            list(writers.map(create_share, range(_WRITERS)))
        finally:
            # After an interrupt, the writers end with the API server.
            writers.shutdown(wait=False)

    def writes(self) -> Counter[str]:
        """Write requests so far by resource, refused ones included, as the API server counts them."""
        counts: Counter[str] = Counter()
        for labels, value in re.findall(
            r"^apiserver_request_total\{(.*)\} (\S+)$", self.get("/metrics").decode(), re.M
        ):
            label = dict(re.findall(r'(\w+)="([^"]*)"', labels))
            if label["verb"] not in ("GET", "LIST", "WATCH"):
                counts[label["resource"]] += round(float(value))
        return counts

    def _wait_for(self, path: str) -> None:
        def is_served() -> bool:
            try:
                self.get(path)
            except Failure:
                return False
            return True

        wait_for(f"the API server to serve {path}", is_served, patience=240, pause=0.2)
