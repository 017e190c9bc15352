"""Runs `prony tune` and the full grid on real servers, and prints the server time and the winner of each.

tuning.py [dynamo] [llama.cpp] [--keep DIR]

It takes about 15 minutes, and needs a quiet machine. The exit code is 1 if the winners differ, or if the tuning takes
more than half of the full grid's server time.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
CORES = len(os.sched_getaffinity(0))
# In neither is the best value the highest, which is tried first.
CASES = {
    # A large prefill chunk stalls the other streams, and a small one makes prompts wait.
    "dynamo": (
        ROOT / "scripts/dynamo",
        "--max-num-batched-tokens {chunk}",
        "--vary chunk=128,256,512,2048,8192 --isl 2048 --osl 16 --slo inter_chunk_latency.p90<42ms,ttft.p50<1500ms",
    ),
    # Threads help until there are more of them than cores.
    "llama.cpp": (
        ROOT / "bench/llm-server",
        "--threads {threads}",
        f"--vary threads=1,{CORES},{2 * CORES},{4 * CORES} --isl 16 --osl 8 --slo request_latency.p50<1500ms",
    ),
}


def tune(name, folder, *more):
    script, server_flags, flags = CASES[name]
    serve = f"{shlex.quote(str(script))} {{port}} {server_flags}"
    command = [sys.executable, "-m", "prony", "tune", "--serve", serve, *flags.split(), "--over", "concurrency"]
    command += ["--artifact-dir", str(folder), "--no-resume", "-o", "json", *more]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(f"The tuning of {name} exited with code {done.returncode}.")
    return json.loads(done.stdout)


def show(title, tuning):
    print(f"  {title}: {tuning['server_seconds']:.0f} s. {tuning['sentence']}")
    for each in tuning["settings"]:
        interval = f"holds {each['capacity']}, fails at {each['fails_at']}"
        print(f"    {each['folder']:<14}{each['status']:<10}{each['server_seconds']:>6.0f} s  {interval}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="*", default=list(CASES))
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    misses = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.servers:
            folder = Path(options.keep or scratch, name)
            quick = tune(name, folder / "tune")
            full = tune(name, folder / "full", "--full-grid")
            share = quick["server_seconds"] / full["server_seconds"]
            is_same = quick["best"]["values"] == full["best"]["values"]
            print(f"{name}: {share:.0%} of the server time, and {'the same' if is_same else 'another'} winner")
            show("tune", quick)
            show("full grid", full)
            misses += share > 0.5 or not is_same
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
