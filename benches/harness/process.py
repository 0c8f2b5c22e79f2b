"""A program that the harness started, and what the kernel says it has used."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .system import Failure, tool


def pinned(cores: Iterable[int], *command: str | Path) -> list[str | Path]:
    return [tool("taskset"), "--cpu-list", ",".join(map(str, cores)), *command]


class Process:
    def __init__(
        self, command: Sequence[str | Path], cores: Iterable[int], log: Path, environment: Mapping[str, str]
    ) -> None:
        self._log = log
        with log.open("wb") as file:
            self._child = subprocess.Popen(
                pinned(cores, *command),
                cwd=log.parent,
                env={"PATH": os.environ["PATH"], **environment},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def stop(self) -> None:
        if self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()

    def check(self) -> None:
        if self._child.poll() is not None:
            last_words = self._log.read_text(errors="replace")[-2000:]
            raise Failure(f"{self._log.stem} ended with status {self._child.returncode}:\n{last_words}")

    @property
    def pid(self) -> int:
        self.check()
        return self._child.pid

    def cpu_seconds(self) -> float:
        """User and system time of all threads, to the nanosecond."""
        # What clock_getcpuclockid(3) gives, which Python lacks.
        return time.clock_gettime((~self.pid << 3) | 2)

    def memory(self, field: str = "VmRSS") -> float:
        """A field of /proc/PID/status, in MiB."""
        found = re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{self.pid}/status").read_text(), re.MULTILINE)
        if found is None:
            raise Failure(f"the kernel reports no {field} for {self._log.stem}")
        return int(found[1]) / 1024

    def connections_by_poller(self, port: int) -> list[int]:
        """How many connections to `port` each of its epoll instances watches. A worker has one instance."""
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        established = {int(each[9]) for each in sockets if each[1].endswith(f":{port:04X}") and each[3] == "01"}
        # A set, because an instance may have several descriptors.
        watched = set()
        for descriptor in Path(f"/proc/{self.pid}/fdinfo").iterdir():
            with suppress(FileNotFoundError):
                inodes = re.findall(r"^tfd:.* ino:([0-9a-f]+)", descriptor.read_text(), re.MULTILINE)
                watched.add(frozenset(int(inode, 16) for inode in inodes) & established)
        return [len(inodes) for inodes in watched if inodes]

    def peak_memory(self) -> float:
        return self.memory("VmHWM")
