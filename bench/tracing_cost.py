"""What tracing adds to the CPU time of a token: pairs of runs in turn, with a receiver that takes every span."""

import json
import math
import os
import statistics
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

PAIRS = 12


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        received.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def cost(**variables):
    command = [
        sys.executable,
        Path(__file__).with_name("measure.py"),
        f"{sys.executable} -m prony",
        "heavy",
        "--scale",
        "2",
    ]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))["cpu_us_per_token"]


received = []
server = HTTPServer(("127.0.0.1", 0), Receiver)
threading.Thread(target=server.serve_forever, daemon=True).start()
ratios = []
for number in range(PAIRS):  # the machine's speed drifts, so each pair is compared in itself, and the order alternates
    ways = [("plain", {}), ("traced", {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"})]
    costs = {name: cost(**variables) for name, variables in ways[:: -1 if number % 2 else 1]}
    ratios.append(math.log(costs["traced"] / costs["plain"]))
    print(costs, flush=True)
mean = statistics.mean(ratios)
margin = 2.2 * statistics.stdev(ratios) / math.sqrt(PAIRS)  # Student's t for 12
low = math.expm1(mean - margin)
high = math.expm1(mean + margin)
print(f"Tracing: {math.expm1(mean):+.1%} (95%: {low:+.1%} to {high:+.1%}); {sum(received) // PAIRS} bytes a run")
