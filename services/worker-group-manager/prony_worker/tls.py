"""TLS in memory over the same bare socket, which keeps the kernel's arrival times."""

import ssl

from prony_common.records import Failure
from prony_worker.connection import READ_BYTES, Address, Connection, Exchange, Owner


class TlsConnection(Connection):
    def __init__(self, owner: Owner, address: Address, context: ssl.SSLContext, host: str) -> None:
        super().__init__(owner, address)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._receive = self._decrypt

    def _on_open(self, exchange: Exchange) -> None:
        self._owner.poller.watch(self._descriptor, self._shake_hands)
        self._shake_hands()

    def _shake_hands(self, _now: int = 0) -> None:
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
            self._owner.poller.watch(self._descriptor, self._on_readable)
            if self._exchange:
                self.send(self._exchange)

    def _first_unit(self, waiting: bytes) -> int:
        """One TLS record."""
        return 5 + int.from_bytes(waiting[3:5]) if waiting[:2] == b"\x17\x03" else 0

    def _encode(self, data: bytes) -> bytes:
        self._tls.write(data)
        return self._outgoing.read()

    def _decrypt(self, data: bytes) -> None:
        self._incoming.write(data)
        try:
            while self._incoming.pending:
                if not (plain := self._tls.read(READ_BYTES)):
                    self._keep_alive = False
                    self._loop.call_soon(self._on_close_notify)
                    return
                self._parser.feed_data(plain)
        except ssl.SSLWantReadError:
            pass

    def _on_close_notify(self) -> None:
        if not self.closed:
            self._on_end(None)
