"""An open-loop load generator, run as a program so that it shares no interpreter lock with the harness.

A request is timed from when it was due, so a proxy that stalls is charged for all that queue behind the stall.
Usage: paced.py IP PORT HOST PATH BODY CONNECTIONS RATE SECONDS. It prints each request's seconds, in order, as JSON.
"""

import gc
import json
import select
import socket
import sys
from time import perf_counter

#: Requests fall due together this often. A finer step would leave no time for the backend on this core.
_TICK = 0.00025
_PATIENCE = 10


def run(connections: list[socket.socket], request: bytes, body: bytes, rate: float, seconds: float) -> list[float]:
    by_number = {connection.fileno(): connection for connection in connections}
    poller, idle = select.epoll(), list(by_number)
    for number in idle:
        poller.register(number, select.EPOLLIN)
    due = [index / rate // _TICK * _TICK for index in range(round(rate * seconds))]
    durations = [0.0] * len(due)
    in_flight: dict[int, int] = {}
    sent, began = 0, perf_counter()
    while sent < len(due) or in_flight:
        now = perf_counter() - began
        if now > seconds + _PATIENCE:
            sys.exit("the replies stopped")
        while idle and sent < len(due) and due[sent] <= now:
            number = idle.pop()
            by_number[number].sendall(request)
            in_flight[number] = sent
            sent += 1
        events = poller.poll(0)
        if not events:
            # epoll's own timeout is in whole milliseconds.
            wait = due[sent] - (perf_counter() - began) if idle and sent < len(due) else 1
            select.select([poller], [], [], max(0, wait))
        for number, _ in events:
            reply = by_number[number].recv(1024)
            if not (reply.startswith(b"HTTP/1.1 200") and reply.endswith(body)):
                sys.exit(f"expected the backend's whole reply, and got {reply!r}")
            index = in_flight.pop(number)
            durations[index] = perf_counter() - began - due[index]
            idle.append(number)
    return durations


def main() -> None:
    ip, port, host, path, body, count, rate, seconds = sys.argv[1:]
    connections = [socket.create_connection((ip, int(port))) for _ in range(int(count))]
    request = f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()
    gc.disable()
    print(json.dumps(run(connections, request, body.encode(), float(rate), float(seconds))))


if __name__ == "__main__":
    main()
