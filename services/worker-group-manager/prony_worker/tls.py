"""TLS in memory over the same bare socket, which keeps the kernel's arrival times."""

import ssl
from time import monotonic_ns

from prony_common.records import Failure
from prony_worker.connection import READ_BYTES, Address, Connection, Owner

HANDSHAKES_A_TURN_NS = 2_000_000


class TlsConnection(Connection):
    def __init__(self, owner: Owner, address: Address, context: ssl.SSLContext, host: str) -> None:
        super().__init__(owner, address)
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._decrypt = self._plaintext

    def _on_open(self) -> None:
        self._owner.poller.watch(self._descriptor, self._shake_hands)
        self._shake_hands(monotonic_ns())

    def _shake_hands(self, turn_began: int) -> None:
        if monotonic_ns() - turn_began > HANDSHAKES_A_TURN_NS:
            return  # handshakes are slow, and replies must be read between them; the socket stays readable
        try:
            try:
                data = self._socket.recv(READ_BYTES)
                self._incoming.write(data) if data else self._incoming.write_eof()
            except BlockingIOError:
                pass
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            if self._outgoing.pending:
                self._write(self._outgoing.read())
        except OSError as error:
            self._fail(Failure("TlsError", f"The TLS handshake failed: {error}."))
        else:
            if self._outgoing.pending and not self._exchange:
                self._write(self._outgoing.read())
            super()._on_open()

    def _first_unit(self, waiting: bytes) -> int:
        """One TLS record."""
        return 5 + int.from_bytes(waiting[3:5]) if waiting[:2] == b"\x17\x03" else 0

    def _encode(self, data: bytes) -> bytes:
        self._tls.write(data)
        return self._outgoing.read()

    def _plaintext(self, data: bytes) -> bytes:
        self._incoming.write(data)
        plain = b""
        try:
            while self._incoming.pending:
                if not (record := self._tls.read(READ_BYTES)):
                    self._loop.call_soon(self._on_tls_end, None)
                    break
                plain += record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._loop.call_soon(self._on_tls_end, error)
        return plain

    def _on_tls_end(self, error: OSError | None) -> None:
        if not self.closed:
            self._on_end(error)
