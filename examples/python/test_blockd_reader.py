"""Tests of the reader, against the daemon that the environment names.

BLOCKD is the command, SOCKET the daemon's socket and TOKEN that of a user who may
modify all blocks. The daemon has --users.
"""

import gc
import os
import pathlib
import random
import subprocess
import unittest

import pyarrow
import pyarrow.ipc

from blockd_reader import view

SOCKET, TOKEN = os.environ["SOCKET"], os.environ["TOKEN"]


def blockd(command: str, *args: str, data: bytes = b"") -> None:
    daemon = ["--server", f"unix://{SOCKET}", "--token", TOKEN]
    subprocess.run([os.environ["BLOCKD"], command, *daemon, *args], input=data, check=True)


def mapping_of(address: int) -> list[str]:
    """Return the columns of the kernel's line about the mapping that holds an address."""
    for line in pathlib.Path("/proc/self/maps").read_text().splitlines():
        start, end = line.split()[0].split("-")
        if int(start, 16) <= address < int(end, 16):
            return line.split()
    raise LookupError(address)


def descriptors() -> int:
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


class ReaderTest(unittest.TestCase):
    def test_an_arrow_table_is_opened_without_a_copy(self) -> None:
        rows = range(500_000)
        want = pyarrow.table({"n": rows, "name": [f"row {n}" for n in rows]})
        sink = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_file(sink, want.schema) as writer:
            writer.write_table(want, max_chunksize=100_000)
        blockd("put", "orders", data=sink.getvalue().to_pybytes())

        allocated = pyarrow.total_allocated_bytes()
        data = view(SOCKET, "orders", token=TOKEN)
        table = pyarrow.ipc.open_file(pyarrow.py_buffer(data)).read_all()
        self.assertEqual(pyarrow.total_allocated_bytes(), allocated)
        chunks = [chunk for column in table.columns for chunk in column.chunks]
        buffers = [buffer for chunk in chunks for buffer in chunk.buffers() if buffer]
        self.assertGreaterEqual(sum(buffer.size for buffer in buffers), want.nbytes)
        for buffer in buffers:
            _, permissions, _, _, _, file = mapping_of(buffer.address)
            self.assertEqual((permissions, pathlib.Path(file).suffix), ("r--s", ".seg"))

        del data
        blockd("rm", "orders")
        self.assertTrue(table.equals(want))

    def test_any_block_can_be_read(self) -> None:
        before = descriptors()
        for size in 0, 1000, 1 << 20, (5 << 20) + 1:
            for level in "memory-and-disk", "memory", "disk":
                want, block = random.Random(size).randbytes(size), "a/../é ?#%41"
                blockd("put", "--level", level, block, data=want)
                with view(SOCKET, block, token=TOKEN + "\n", verify=level == "disk") as data:
                    self.assertTrue(data.readonly and data == want, (size, level))
        self.assertEqual(descriptors(), before)

    def test_the_socket_is_named_as_elsewhere(self) -> None:
        blockd("put", "a", data=b"bytes")
        self.assertEqual(view(f"unix://{SOCKET}", "a", token=TOKEN), b"bytes")
        self.assertEqual(view(pathlib.Path(SOCKET), "a", token=TOKEN), b"bytes")

    def test_failures_name_their_cause(self) -> None:
        with self.assertRaisesRegex(KeyError, "missing"):
            view(SOCKET, "missing", token=TOKEN)
        with self.assertRaisesRegex(PermissionError, "takes a token"):
            view(SOCKET, "missing")
        with self.assertRaisesRegex(OSError, "control"):
            view(SOCKET, "\x01hidden", token=TOKEN)
        with self.assertRaisesRegex(ValueError, "1 to 1024"):
            view(SOCKET, "a" * 100_000, token=TOKEN)
        with self.assertRaisesRegex(FileNotFoundError, "-none"):
            view(SOCKET + "-none", "a")
