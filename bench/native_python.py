"""Read blocks for a while, and print how many and in how many seconds.

The arguments are blockd or redis, its address, the seconds and the ids. Every block
must have the bytes of standard input. Comparing them is what touches a block.
"""

import itertools
import socket
import sys
import time
from collections.abc import Callable

from blockd_reader import view


def redis_reader(address: str, size: int) -> Callable[[str], memoryview]:
    """Return the least that a client can do: it receives into one buffer, again and again."""
    host, port = address.split(":")
    redis = socket.create_connection((host, int(port)))
    head = len(f"${size}\r\n")
    reply = memoryview(bytearray(head + size + 2))

    def get(block: str) -> memoryview:
        redis.sendall(f"GET {block}\r\n".encode())
        if redis.recv_into(reply, len(reply), socket.MSG_WAITALL) != len(reply):
            raise ConnectionError("the reply broke off")
        return reply[head:-2]

    return get


def main(server: str, address: str, seconds: str, *ids: str) -> None:
    want = bytearray(sys.stdin.buffer.read())
    get = redis_reader(address, len(want)) if server == "redis" else lambda id: view(address, id)

    def read(block: str) -> None:
        if want != get(block):
            raise ValueError(f"block {block} is wrong")

    for block in ids:  # warms up
        read(block)
    start = time.perf_counter()
    for count, block in enumerate(itertools.cycle(ids), 1):
        read(block)
        if (took := time.perf_counter() - start) >= float(seconds):
            print(count, took)
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
