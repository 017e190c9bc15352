"""A small chat server that misbehaves as it is told: tunable_server.py PORT MODE [ARGUMENT ...].

It adds its own pid and its children's to ./pids, and its mode to ./started. While ./hold-MODE exists, the load waits.
"""

import json
import os
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

PORT, MODE = int(sys.argv[1]), sys.argv[2]
STARTED = time.time() + float(os.environ.get("CLOCK_AHEAD", 0))
KNOWN = [word.rpartition("=")[2] for word in (*sys.argv[3:], os.environ.get("HF_TOKEN", "")) if word[-3:] != "key"]
loads = count(1)
probes = count(1)


def record(name, text):
    with Path(name).open("a") as file:
        print(text, file=file)


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        if self.path == "/metrics":
            self.answer(200, f"process_start_time_seconds {STARTED}\n", "text/plain")
        else:
            self.answer(200, json.dumps({"data": [{"id": "tunable"}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_load = body.get("max_completion_tokens") != 1
        number = next(loads if is_load else probes)
        if is_load:
            record("loaded", MODE)
        while is_load and Path(f"hold-{MODE}").exists():
            time.sleep(0.02)
        if MODE == "dies" and is_load:
            print("CUDA out of memory", flush=True)
            os._exit(9)
        if (MODE == "weak" and is_load and number > 4) or (MODE == "loading" and not is_load and number < 3):
            self.answer(503, json.dumps({"error": f"not now: {' '.join(KNOWN)}"}))
            return
        chunks = [{"choices": [{"delta": {"content": "a"}}]}, {"choices": [{"delta": {}, "finish_reason": "length"}]}]
        events = [*map(json.dumps, chunks), "[DONE]"]
        self.answer(200, "".join(f"data: {event}\n\n" for event in events), "text/event-stream")

    def log_message(self, *_):
        pass


print("arguments:", *sys.argv[1:], "and", os.environ.get("HF_TOKEN"), flush=True)
Path("arguments").write_text(json.dumps(sys.argv[2:]))
record("pids", os.getpid())
record("started", MODE)
if MODE == "crashes":
    sys.exit("\x1b[31mno such\x1b[0m GPU\x1b]0;title\x07")
if MODE == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if MODE in ("stubborn", "family"):  # an orphan in a session of its own
    subprocess.run(["sh", "-c", "sleep 600 & echo $! >>pids"], start_new_session=True, check=True)
if MODE == "hangs":
    time.sleep(600)
ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
