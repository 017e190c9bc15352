"""Benchmarks the built-in mock server."""

import subprocess
import sys

PRONY = [sys.executable, "-m", "prony"]
LOAD = ["--concurrency", "16", "--request-count", "128", "--isl", "256", "--osl", "48"]
GOODPUT = ["--goodput", "time_to_first_token:200 inter_token_latency:20"]

with subprocess.Popen([*PRONY, "mock-server", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
    try:
        url = server.stdout.readline().split()[-1]
        print(
            f"The mock server is at {url}. A step takes 10 ms, plus 0.1 a request and 0.05 a prompt token.", flush=True
        )
        sys.exit(
            subprocess.call([*PRONY, "profile", "--url", url, *LOAD, *GOODPUT, "--artifact-dir", "artifacts/demo"])
        )
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        server.terminate()
