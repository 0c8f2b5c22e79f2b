"""A link with a delay, made of a tun device, for kernels that lack netem.

Run as a program. It sends each packet back with its addresses swapped, which leaves the checksums right. So a client
that dials the far end of a pair of addresses reaches a server on the near end, and the replies take the same way.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def reflect(device: str, seconds: float) -> None:
    tun = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tun, _TUNSETIFF, struct.pack("16sH", device.encode(), _TUN_WITHOUT_HEADER))
    under_way = deque[tuple[float, bytes]]()
    while True:
        select.select([tun], [], [], max(0, under_way[0][0] - time.monotonic()) if under_way else None)
        with suppress(BlockingIOError):
            for _ in range(64):
                packet = os.read(tun, 65_535)
                if packet[0] >> 4 == 4:
                    swapped = b"".join((packet[:12], packet[16:20], packet[12:16], packet[20:]))
                    under_way.append((time.monotonic() + seconds, swapped))
        while under_way and under_way[0][0] <= time.monotonic():
            os.write(tun, under_way.popleft()[1])


if __name__ == "__main__":
    reflect(sys.argv[1], float(sys.argv[2]))
