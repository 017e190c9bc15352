"""TLS between two buffers."""

import ssl

RECORD_BYTES = 16384


class Tls:
    __slots__ = ("incoming", "outgoing", "session")

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.incoming = ssl.MemoryBIO()
        self.outgoing = ssl.MemoryBIO()
        self.session = context.wrap_bio(self.incoming, self.outgoing, server_hostname=host)

    def shake_hands(self, data: bytes | None) -> bool:
        """Whether the handshake is done. No bytes mean that the server has closed, and None that nothing came yet."""
        if data:
            self.incoming.write(data)
        elif data is not None:
            self.incoming.write_eof()
        try:
            self.session.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True

    def encrypt(self, data: bytes) -> bytes:
        self.session.write(data)
        return self.outgoing.read()

    def decrypt(self, data: bytes) -> tuple[bytes, bool, OSError | None]:
        """The plain bytes, whether the session has ended, and the error that ended it."""
        self.incoming.write(data)
        plain = b""
        try:
            while self.incoming.pending:
                record = self.session.read(RECORD_BYTES)
                if not record:
                    return plain, True, None
                plain += record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            return plain, True, error
        return plain, False, None
