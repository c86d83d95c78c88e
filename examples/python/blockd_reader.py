"""Read a block from a blockd daemon on this host, without a copy.

    data = view("/run/blockd/blockd.sock", "tables/orders")
    table = pyarrow.ipc.open_file(pyarrow.py_buffer(data)).read_all()

It needs only the standard library. docs/protocol.md describes what it speaks.
"""

import http.client
import mmap
import os
import socket
import struct
import urllib.parse

HELLO, PING, ERROR, GET, INFO = 1, 2, 4, 16, 64  # types of frames
VERIFY, IN_PLACE = 1, 32  # flags of a get
ATTACHED = 4  # a flag of an info
PASSES_FILES = 2  # a feature in the daemon's hello
HEADER = struct.Struct("<BBHIQII")
PATIENCE = 30  # seconds for which the daemon may be silent
MAX_ID = 1024


def view(
    path: str | os.PathLike[str], block: str, *, token: str = "", verify: bool = False
) -> memoryview:
    """Return a block's bytes, read-only, from the daemon at path, or at unix://path.

    A large block is mapped from its file, and any other is copied. The bytes stay
    valid while anything refers to them, also past a delete or a restart. With verify,
    the daemon checks them even if it has before. A missing block is a KeyError, and
    any other failure an OSError.
    """
    path, token = os.fspath(path).removeprefix("unix://"), token.strip()
    if not 0 < len(block.encode()) <= MAX_ID or not token.isprintable():
        raise ValueError(f"an id has 1 to {MAX_ID} bytes, and a token is one line")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with _Connection(path) as daemon:
        mapped = daemon.map(block, headers, verify)
    return _copy(path, block, headers, verify) if mapped is None else mapped


class _Connection(socket.socket):
    """A connection, and the descriptors that have come on it."""

    def __init__(self, path: str) -> None:
        super().__init__(socket.AF_UNIX)
        self.path = path
        self.unread = b""
        self.descriptors: list[int] = []

    def close(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())
        super().close()

    def open(self) -> None:
        try:
            self.connect(self.path)
        except OSError as cause:
            raise OSError(cause.errno, cause.strerror or str(cause), self.path) from None
        self.settimeout(PATIENCE)

    def map(self, block: str, headers: dict[str, str], verify: bool) -> memoryview | None:
        """Return None if the block has to be copied."""
        if not self.upgrade(headers):
            return None
        flags = IN_PLACE | (VERIFY if verify else 0)
        self.send_frame(GET, flags, 1, _text(block) + bytes(32))  # it asks for no data
        kind, flags, fields = self.receive_frame()
        while kind not in (INFO, ERROR):  # the daemon is still at work
            self.send_frame(PING, 0, 0, b"")
            kind, flags, fields = self.receive_frame()
        if kind == ERROR:
            cause, rest = _split_text(fields)
            raise _failure(cause.decode(), _split_text(rest)[0].decode())
        if not flags & ATTACHED or not self.descriptors:
            return None
        _, rest = _split_text(fields[8:])
        size, nodes = struct.unpack_from("<Q18xB", rest)
        rest = rest[27:]
        for _ in range(nodes):
            rest = _split_text(rest)[1]
        (offset,) = struct.unpack_from("<Q", rest)
        file = mmap.mmap(self.descriptors[0], offset + size, prot=mmap.PROT_READ)
        return memoryview(file)[offset:]

    def upgrade(self, headers: dict[str, str]) -> bool:
        """Go over to the native protocol, and report whether files can be had there."""
        self.open()
        headers = headers | {"Host": "localhost", "Connection": "Upgrade", "Upgrade": "blockd/1"}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.sendall(f"GET /v1/native HTTP/1.1\r\n{lines}\r\n".encode())
        while b"\r\n\r\n" not in self.unread:
            self.receive_more()
        head, _, self.unread = self.unread.partition(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 101"):
            return False  # the request for a copy will be told why
        features = _split_text(self.receive_frame()[2][16:])[1]
        self.send_frame(HELLO, 0, 0, struct.pack("<QQH", PATIENCE * 10**9, 0, 0))
        return bool(features and features[0] & PASSES_FILES)

    def send_frame(self, kind: int, flags: int, tag: int, fields: bytes) -> None:
        header = HEADER.pack(kind, flags, len(fields), 0, tag, _crc32c(fields), 0)[:-4]
        self.sendall(header + struct.pack("<I", _crc32c(header)) + fields)

    def receive_frame(self) -> tuple[int, int, bytes]:
        """Return the type, the flags and the fields of a frame that has no payload."""
        header = self.take(HEADER.size)
        kind, flags, length, payload, _, fields_sum, header_sum = HEADER.unpack(header)
        if header_sum == _crc32c(header[:-4]) and not payload:
            fields = self.take(length)
            if fields_sum == _crc32c(fields):
                return kind, flags, fields
        raise ConnectionError("the daemon has sent a bad frame")

    def take(self, n: int) -> bytes:
        while len(self.unread) < n:
            self.receive_more()
        taken, self.unread = self.unread[:n], self.unread[n:]
        return taken

    def receive_more(self) -> None:
        data, descriptors, _, _ = socket.recv_fds(self, 4096, 1)
        self.descriptors += descriptors
        if not data:
            raise ConnectionError("the daemon has closed the connection")
        self.unread += data


def _copy(path: str, block: str, headers: dict[str, str], verify: bool) -> memoryview:
    """Fetch a block over HTTP, which the same socket speaks."""
    target = "/v1/blocks/" + urllib.parse.quote(block, safe="") + ("?verify=true" if verify else "")
    with _Connection(path) as daemon:
        daemon.open()
        client = http.client.HTTPConnection("localhost")
        client.sock = daemon
        try:
            client.request("GET", target, headers=headers)
            with client.getresponse() as reply:
                body = reply.read()
        except http.client.HTTPException as cause:
            raise ConnectionError(f"the reply for {block!r} broke off: {cause!r}") from cause
    if reply.status != http.client.OK:
        raise _failure(reply.getheader("Blockd-Error", ""), body.decode().strip())
    return memoryview(body)


def _failure(kind: str, message: str) -> Exception:
    known: dict[str, type[Exception]] = {"not-found": KeyError, "denied": PermissionError}
    return known.get(kind, OSError)(message)


def _text(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<H", len(encoded)) + encoded


def _split_text(fields: bytes) -> tuple[bytes, bytes]:
    """Return the text that fields begin with, and what follows it."""
    end = 2 + int.from_bytes(fields[:2], "little")
    return fields[2:end], fields[end:]


def _crc_step(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC_TABLE = [_crc_step(byte) for byte in range(256)]


def _crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRC_TABLE[crc & 0xFF ^ byte]
    return crc ^ 0xFFFFFFFF
