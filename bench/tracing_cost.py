"""What tracing adds to the CPU time of a token: pairs of runs in turn, with a receiver that takes every span."""

import json
import os
import statistics
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

PAIRS = 5


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        received.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def cost(**variables):
    command = [sys.executable, Path(__file__).with_name("measure.py"), f"{sys.executable} -m prony", "heavy", "--scale", "2"]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))["cpu_us_per_token"]


received, server = [], HTTPServer(("127.0.0.1", 0), Receiver)
threading.Thread(target=server.serve_forever, daemon=True).start()
pairs = [(cost(), cost(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{server.server_port}")) for _ in range(PAIRS)]
plain, traced = map(statistics.median, zip(*pairs, strict=True))
print(f"{pairs}\n{plain} µs a token, and {traced} with tracing: {traced / plain - 1:+.1%}; {sum(received) // PAIRS} bytes a run")
