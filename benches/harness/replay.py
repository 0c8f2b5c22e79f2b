"""A stand-in for the API server that only lists and watches.

It takes almost no CPU from the load, holds 100,000 routes at once, and knows when each event left.
"""

import json
import re
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from .lab import Lab, new_ip
from .objects import Object, collection


def kubeconfig(lab: Lab, cluster: dict[str, str], user: dict[str, str]) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "bench",
        "clusters": [{"name": "bench", "cluster": cluster}],
        "users": [{"name": "bench", "user": user}],
        "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
    }
    return lab.write(f"kubeconfig-{urlsplit(cluster['server']).hostname}", json.dumps(config))


@dataclass
class _Collection:
    listed: list[bytes] = field(default_factory=list)
    events: list[tuple[int, bytes]] = field(default_factory=list)
    watchers: set[socket.socket] = field(default_factory=set)


def _paths(item: Object) -> list[str]:
    namespaced = collection(item)
    return [namespaced, re.sub("/namespaces/[^/]+", "", namespaced)]


def _encode(item: Object, version: int) -> bytes:
    stamps = {"resourceVersion": str(version), "generation": version, "creationTimestamp": "2025-01-01T00:00:00Z"}
    return json.dumps(item | {"metadata": item["metadata"] | stamps}, separators=(",", ":")).encode()


class Replay:
    """Lists give the first objects, at version 1. Watches give every change since. Selectors are ignored."""

    def __init__(self, lab: Lab, objects: Iterable[Object]) -> None:
        self._collections: defaultdict[str, _Collection] = defaultdict(_Collection)
        self._version = 1
        self._lock = threading.Lock()
        self._closed = threading.Event()
        for item in objects:
            encoded = _encode(item, 1)
            for path in _paths(item):
                self._collections[path].listed.append(encoded)
        ip = new_ip()
        server = self._server(ip)
        threading.Thread(target=server.serve_forever, args=[0.2], daemon=True).start()
        for step in (server.server_close, server.shutdown, self._closed.set):
            lab.callback(step)
        self.kubeconfig = kubeconfig(lab, {"server": f"http://{ip}:6443"}, {})

    def change(self, item: Object) -> int:
        """Sends the event to every watcher. Gives the time, in nanoseconds, just before the first got it."""
        with self._lock:
            self._version += 1
            line = b'{"type":"MODIFIED","object":%s}\n' % _encode(item, self._version)
            chunk = b"%x\r\n%s\r\n" % (len(line), line)
            watchers: list[socket.socket] = []
            for path in _paths(item):
                self._collections[path].events.append((self._version, chunk))
                watchers += self._collections[path].watchers
            sent = time.time_ns()
            for watcher in watchers:
                with suppress(ConnectionError):
                    watcher.sendall(chunk)
            return sent

    def _list(self, client: socket.socket, path: str, query: dict[str, str]) -> None:
        listed = self._collections[path].listed
        first = int(query.get("continue", 0))
        end = first + int(query.get("limit", len(listed)))
        metadata = json.dumps({"resourceVersion": "1", "continue": str(end) if end < len(listed) else ""})
        body = b'{"metadata":%s,"items":[%s]}' % (metadata.encode(), b",".join(listed[first:end]))
        client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    def _watch(self, client: socket.socket, path: str, query: dict[str, str]) -> None:
        watched, since = self._collections[path], int(query["resourceVersion"])
        with self._lock:
            missed = b"".join(chunk for version, chunk in watched.events if version > since)
            client.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + missed)
            watched.watchers.add(client)
        self._closed.wait(int(query["timeoutSeconds"]))
        with self._lock:
            watched.watchers.remove(client)
        client.sendall(b"0\r\n\r\n")

    def _server(self, ip: str) -> ThreadingHTTPServer:
        list_objects, watch = self._list, self._watch

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                # Clients are killed when their row ends.
                with suppress(ConnectionError):
                    super().handle()

            def do_GET(self) -> None:
                url = urlsplit(self.path)
                query = dict(parse_qsl(url.query))
                if url.path.endswith("/pods"):
                    # With an empty list, the interceptor would find that nothing can wake the app.
                    self.send_error(403)
                    return
                (watch if "watch" in query else list_objects)(self.connection, url.path, query)

            def log_message(self, format: str, *args: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def server_bind(self) -> None:
                # The inherited one also looks the address up in DNS.
                self.socket.bind((ip, 6443))

        return Server((ip, 6443), Handler)
