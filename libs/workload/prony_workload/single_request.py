"""A blocking connection for one request, outside the load."""

import http.client
import socket
import ssl
from collections.abc import Mapping
from typing import TYPE_CHECKING

from prony_workload.connecting import NO_HTTP2, Destination, first_hop, tunnel_refusal, tunnel_request

if TYPE_CHECKING:
    from prony_workload.http2 import Http2Reply

    Response = http.client.HTTPResponse | Http2Reply

MAX_TUNNEL_HEAD_BYTES = 1 << 16


class TunnelRefused(OSError):
    pass


class NoHttp2(OSError):
    pass


def _open_tunnel(sock: socket.socket, destination: Destination) -> None:
    sock.sendall(tunnel_request(destination))
    head = b""
    # Byte by byte, since what follows the head is the server's.
    while not head.endswith(b"\r\n\r\n") and len(head) < MAX_TUNNEL_HEAD_BYTES and (byte := sock.recv(1)):
        head += byte
    if refusal := tunnel_refusal(head):
        raise TunnelRefused(0, refusal)


def connect(destination: Destination, tls: ssl.SSLContext | None, http2: bool, limit_s: float) -> socket.socket:
    sock = socket.create_connection(first_hop(destination), limit_s)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if destination.proxy:
            _open_tunnel(sock, destination)
        if tls:
            sock = secure = tls.wrap_socket(sock, server_hostname=destination.host)
            if http2 and secure.selected_alpn_protocol() != "h2":
                raise NoHttp2(0, NO_HTTP2)
    except BaseException:
        sock.close()
        raise
    return sock


def request(sock: socket.socket, path: str, headers: Mapping[str, str], body: bytes | None, http2: bool) -> "Response":
    """A GET if there is no body. The headers must have `Host`."""
    method = "GET" if body is None else "POST"
    if http2:
        from prony_workload.http2 import Http2Reply, request_headers

        length = {} if body is None else {"Content-Length": str(len(body))}
        is_tls = isinstance(sock, ssl.SSLSocket)
        return Http2Reply(sock, request_headers(method, path, is_tls, {**headers, **length}), body)
    connection = http.client.HTTPConnection("unused")
    connection.sock = sock
    connection.request(method, path, body, dict(headers))
    return connection.getresponse()
