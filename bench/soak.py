"""Runs a long load, and prints its memory and the size of its log as it goes."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from measure import build, tree_pss_mb


def megabytes(folder, pattern):
    total = 0
    for path in folder.glob(pattern):
        with suppress(OSError):
            total += path.stat().st_size
    return total / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--streams", type=int, default=400, help="each gets 50 tokens a second")
    parser.add_argument("--one-process", action="store_true", help="hide nats-server from it")
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = str(holder.getsockname()[1])
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        load = f"--concurrency {options.streams} --osl 128 --benchmark-duration {60 * options.minutes} --workers-max 1"
        command = [sys.executable, "-m", "prony", "profile", "--url", f"127.0.0.1:{port}", *load.split()]
        environment = os.environ | ({"PATH": ""} if options.one_process else {})
        server = subprocess.Popen([build("truth_server", scratch), port, "50", "20"])
        run = subprocess.Popen([*command, "--artifact-dir", out], env=environment, stdout=subprocess.DEVNULL)
        try:
            print("| Minute | Memory (MB) | Log on the bus (MB) | All files (MB) |\n|--:|--:|--:|--:|")
            began = time.monotonic()
            rows = peak = 0
            while run.poll() is None:
                time.sleep(0.5)
                peak = max(peak, memory := tree_pss_mb(run.pid)[0])
                if (minute := (time.monotonic() - began) / 60) >= (rows + 1) * options.minutes / 6:
                    rows += 1
                    sizes = megabytes(out, ".run/jetstream/**/*.blk"), megabytes(out, "**/*")
                    print(f"| {minute:.1f} | {memory:,.0f} | {sizes[0]:,.0f} | {sizes[1]:,.0f} |", flush=True)
        finally:
            server.kill()
            run.kill()
        summary = json.loads((out / "profile_export_aiperf.json").read_text())
    tokens = summary["total_osl"]["avg"], summary["output_token_throughput"]["avg"]
    print("{:,.0f} tokens at {:,.0f} a second;".format(*tokens), f"peak {peak:,.0f} MB;", summary["verdict"], end="; ")
    print(f"{summary['ledger']}; done after {minute:.1f} minutes")


if __name__ == "__main__":
    main()
