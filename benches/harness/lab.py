"""What one row works in. Whatever it starts ends with it."""

import itertools
import socket
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .process import Process
from .system import Cores, output, tool, wait_for

Address = tuple[str, int]

#: The name in the certificate that both ends of a hop have.
PEER_NAME = "peer.test"

_hosts = itertools.count()


@dataclass(frozen=True)
class Settings:
    binary: Path
    #: Another build, which takes the place of the peers.
    against: Path | None
    rounds: int | None
    scale: float
    cores: Cores


def new_ip() -> str:
    """As in a cluster, each server has an address of its own and the usual ports."""
    high, low = divmod(next(_hosts), 250)
    return f"10.244.{high + 1}.{low + 1}"


def pod_ip(number: int) -> str:
    """In a range that `new_ip` does not reach. Addresses repeat after 30,000."""
    high, low = divmod(number % 30_000, 250)
    return f"10.244.{high + 128}.{low + 1}"


def is_listening(address: Address) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


class Lab(ExitStack):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.cores = settings.cores
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="wakegate-bench-")))
        self._started = itertools.count()

    def rounds(self, usual: int) -> int:
        return self.settings.rounds or usual

    def size(self, full: int) -> int:
        return max(1, round(full * self.settings.scale))

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def start(
        self,
        command: Sequence[str | Path],
        cores: Iterable[int],
        listens: Address | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> Process:
        log = self.folder / f"{Path(command[0]).name}-{next(self._started)}.log"
        process = Process(command, cores, log, environment or {})
        self.callback(process.stop)

        def is_up() -> bool:
            process.check()
            return listens is None or is_listening(listens)

        wait_for(f"{log.stem} to listen", is_up)
        return process

    def certificate(self) -> tuple[Path, Path]:
        """A self-signed ECDSA P-256 certificate for 10.244.0.1, and its key."""
        certificate, key = self.folder / "tls.crt", self.folder / "tls.key"
        if not key.exists():
            options = (
                "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=bench"
                " -addext subjectAltName=IP:10.244.0.1 -addext basicConstraints=critical,CA:FALSE"
            )
            output(tool("openssl"), *options.split(), "-out", certificate, "-keyout", key)
        return certificate, key

    def peer_certificates(self) -> Path:
        """A folder with `tls.crt` and `tls.key` for `PEER_NAME`, and `ca.crt`, which has signed it. All are P-256."""
        folder = self.folder / "peer"

        def named(name: str) -> list[str | Path]:
            return ["-subj", f"/CN={name}", "-out", folder / f"{name}.crt", "-keyout", folder / f"{name}.key"]

        if not folder.exists():
            folder.mkdir()
            new = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
            leaf = f"-addext subjectAltName=DNS:{PEER_NAME} -addext basicConstraints=critical,CA:FALSE"
            signer: list[str | Path] = ["-CA", folder / "ca.crt", "-CAkey", folder / "ca.key"]
            output(tool("openssl"), *new.split(), *named("ca"))
            output(tool("openssl"), *new.split(), *named("tls"), *leaf.split(), *signer)
        return folder
