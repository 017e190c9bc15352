"""TLS through memory buffers, so that the socket is still read with `recvmsg` and keeps its kernel timestamps."""

import ssl
from time import monotonic_ns

from prony_common.records import Failure
from prony_worker.connection import READ_BYTES, Address, Connection, Owner

HANDSHAKE_BUDGET_NS = 2_000_000  # for all the handshakes in one turn of the poller
RECORD_HEADER_BYTES = 5
APPLICATION_DATA = b"\x17\x03"  # a record's type, and the first byte of its version


class TlsConnection(Connection):
    def __init__(self, owner: Owner, address: Address, context: ssl.SSLContext, host: str) -> None:
        super().__init__(owner, address)
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._decrypt = self._plaintext

    def _on_open(self) -> None:
        self._owner.poller.watch(self._descriptor, self._continue_handshake)
        self._continue_handshake(monotonic_ns())

    def _continue_handshake(self, turn_began: int) -> None:
        if monotonic_ns() - turn_began > HANDSHAKE_BUDGET_NS:
            return  # handshakes are slow, and replies must be read between them; the socket stays readable
        try:
            try:
                data = self._socket.recv(READ_BYTES)
                if data:
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()
            except BlockingIOError:
                pass
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            if self._outgoing.pending:
                self._write(self._outgoing.read())
        except OSError as error:
            self._fail(Failure("TlsError", f"The TLS handshake failed: {error}."))
        else:
            if self._outgoing.pending and not self._exchange:  # otherwise it goes out with the request
                self._write(self._outgoing.read())
            super()._on_open()

    def _first_event_size(self, waiting: bytes) -> int:
        """Encrypted events cannot be told apart, so one TLS record counts as one event."""
        if waiting[:2] != APPLICATION_DATA:
            return 0
        return RECORD_HEADER_BYTES + int.from_bytes(waiting[3:5])

    def _encode(self, data: bytes) -> bytes:
        self._tls.write(data)
        return self._outgoing.read()

    def _plaintext(self, data: bytes) -> bytes:
        self._incoming.write(data)
        plain = b""
        try:
            while self._incoming.pending:
                record = self._tls.read(READ_BYTES)
                if not record:
                    self._loop.call_soon(self._on_tls_end, None)
                    break
                plain += record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._loop.call_soon(self._on_tls_end, error)
        return plain

    def _on_tls_end(self, error: OSError | None) -> None:
        if self.state != "closed":
            self._on_end(error)
