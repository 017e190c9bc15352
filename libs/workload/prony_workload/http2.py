"""HTTP/2 as a client, on top of h2: what the load shares with single requests, and a blocking way to make one."""

import http.client
import socket
from collections import deque
from collections.abc import Mapping

from h2 import events
from h2.config import H2Configuration
from h2.connection import ConnectionState, H2Connection
from h2.exceptions import H2Error
from h2.settings import SettingCodes

WINDOW_BYTES = 1 << 24  # so that a reply never waits for the client's leave to go on
OF_ONE_CONNECTION = ("host", "connection", "keep-alive", "proxy-connection", "upgrade", "te")


class Session(H2Connection):
    def __init__(self) -> None:
        super().__init__(H2Configuration(client_side=True))

    def begin(self) -> None:
        self.initiate_connection()
        self.update_settings({SettingCodes.ENABLE_PUSH: 0, SettingCodes.INITIAL_WINDOW_SIZE: WINDOW_BYTES})
        self.increment_flow_control_window(WINDOW_BYTES)

    def send_body(self, stream: int, body: memoryview) -> memoryview:
        """As much as the server has room for. Returns the rest."""
        while (size := min(len(body), self.local_flow_control_window(stream), self.max_outbound_frame_size)) > 0:
            self.send_data(stream, bytes(body[:size]), end_stream=size == len(body))
            body = body[size:]
        return body

    def _receive_goaway_frame(self, frame):  # type: ignore[no-untyped-def]
        """h2 takes GOAWAY for the end. But a server sends it first, and then finishes the streams that it has begun."""
        found = super()._receive_goaway_frame(frame)
        self.state_machine.state = ConnectionState.CLIENT_OPEN
        return found


def request_headers(method: str, path: str, tls: bool, headers: Mapping[str, str]) -> list[tuple[str, str]]:
    lowered = {name.lower(): value for name, value in headers.items()}
    return [
        (":method", method),
        (":scheme", "https" if tls else "http"),
        (":authority", lowered["host"]),
        (":path", path),
        *((name, value) for name, value in lowered.items() if name not in OF_ONE_CONNECTION),
    ]


class Http2Reply:
    """One request on a connected socket, and its reply. It is read like http.client's response."""

    length = None

    def __init__(self, sock: socket.socket, headers: list[tuple[str, str]], body: bytes | None) -> None:
        self._socket = sock
        self._session = Session()
        self._session.begin()
        self._session.send_headers(1, headers, end_stream=not body)
        self._upload = memoryview(body or b"")
        self._events: deque[events.Event] = deque()
        self._has_ended = False
        while not isinstance(event := self._next_event(), events.ResponseReceived):
            pass
        self._headers = {name.decode(errors="replace"): value.decode(errors="replace") for name, value in event.headers}
        status = self._headers.get(":status", "")
        if not (status.isascii() and status.isdigit()):
            raise http.client.BadStatusLine(status)
        self.status = int(status)

    def _next_event(self) -> events.Event:
        while not self._events:
            try:
                if self._upload and self._session.open_outbound_streams:
                    self._upload = self._session.send_body(1, self._upload)
                self._socket.sendall(self._session.data_to_send())
                data = self._socket.recv(1 << 16)
                if not data or data.startswith(b"HTTP/1."):
                    raise http.client.HTTPException("no reply in HTTP/2")
                self._events += self._session.receive_data(data)
            except H2Error as error:
                raise http.client.HTTPException(error) from None
        event = self._events.popleft()
        if isinstance(event, events.StreamReset):
            raise http.client.HTTPException("the stream was reset")
        return event

    def getheader(self, name: str, default: str) -> str:
        return self._headers.get(name.lower(), default)

    def read1(self, _size: int) -> bytes:
        while not self._has_ended:
            event = self._next_event()
            self._has_ended = isinstance(event, events.StreamEnded)
            if isinstance(event, events.DataReceived) and event.data:
                self._session.acknowledge_received_data(event.flow_controlled_length, 1)
                return event.data
        return b""
