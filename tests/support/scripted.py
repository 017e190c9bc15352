"""A loopback server that plays scripted bytes. A step is bytes to send, seconds to wait, or a call on the socket."""

import json
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

WORDS = [" one", " two", " three", " four", " five", " six"]
DONE = b"data: [DONE]\n\n"


def event(payload):
    return f"data: {json.dumps(payload, ensure_ascii=False)}\n\n".encode()


def delta(finish=None, usage=None, **fields):
    return event({"choices": [{"delta": fields, "finish_reason": finish}], **({"usage": usage} if usage else {})})


TOKENS = [delta(content=word) for word in WORDS]
FINISH = delta("length", {"prompt_tokens": 9, "completion_tokens": len(WORDS)})


def head(status, *headers):
    return "\r\n".join([f"HTTP/1.1 {status}", *headers, "", ""]).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def streamed(*steps):
    framed = (chunk(step) if isinstance(step, bytes) else step for step in steps)
    return [head("200 OK", "Content-Type: text/event-stream", "Transfer-Encoding: chunked"), *framed, chunk(b"")]


def whole(status, payload, *headers):
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return [head(status, f"Content-Length: {len(body)}", *headers) + body]


def good(pause=0.0):
    return streamed(pause, *TOKENS, FINISH, DONE)


def close(connection):
    connection.shutdown(socket.SHUT_RDWR)


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(connection.detach())


def endless(data):
    def send(connection):
        while True:
            connection.sendall(data)

    return send


def answer_probe(request):
    return streamed(TOKENS[0], delta("length"), DONE)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        routes = self.server.routes
        self.play(self.server.models if routes is None else routes.get(self.path, whole("404 Not Found", {})))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        request = SimpleNamespace(
            path=self.path, headers=self.headers, body=body, at=time.time(), peer=self.client_address
        )
        server = self.server
        if 1 in (body.get("max_tokens"), body.get("max_completion_tokens")):
            server.probes.append(request)
            return self.play(server.probe(request))
        with server.lock:
            request.turn = len(server.requests)
            server.requests.append(request)
            server.in_flight += 1
            server.peak = max(server.peak, server.in_flight)
        *steps, last = server.answer(request)
        try:
            self.play(steps)
        finally:
            with server.lock:
                server.in_flight -= 1
        self.play([last])

    def play(self, steps):
        for step in steps:
            if isinstance(step, bytes):
                self.connection.sendall(step)
            elif callable(step):
                step(self.connection)
            else:
                time.sleep(step)


@contextmanager
def serving(answer=lambda _: good(), *, probe=answer_probe, models=None, routes=None, host="127.0.0.1", tls=None):
    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        request_queue_size = 1024

        def handle_error(self, *_):
            pass

    with Server((host, 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.answer, server.probe, server.routes = answer, probe, routes
        server.models = models or whole("200 OK", {"data": [{"id": "scripted"}]})
        server.requests, server.probes, server.lock, server.in_flight, server.peak = [], [], threading.Lock(), 0, 0
        server.url = f"http{'s' if tls else ''}://{f'[{host}]' if ':' in host else host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
