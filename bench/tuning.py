"""Runs `prony tune` and the full grid on real servers, and prints the server time and the winner of each.

tuning.py [dynamo] [llama.cpp] [llama.cpp-slots] [--keep DIR]

With trials of 4 s it takes about 20 minutes. It needs a quiet machine. The exit code is 1 if the winners differ,
or if the tuning takes more than half of the full grid's server time.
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
# Only in the last is the best setting that of the highest values, which is tried first.
CASES = {
    # A large prefill chunk stalls the other streams, and a small one makes prompts wait.
    "dynamo": (
        ROOT / "scripts/dynamo",
        "--max-num-batched-tokens {chunk}",
        "--vary chunk=128,192,256,512,2048,4096,8192 --isl 2048 --osl 16 "
        "--slo inter_chunk_latency.p90<45ms,ttft.p50<1500ms",
    ),
    # Batching helps, and more threads than cores do harm.
    "llama.cpp": (
        ROOT / "bench/llm-server",
        "--threads {threads} --parallel {slots}",
        f"--vary threads={CORES},{CORES + 1} slots=1,2,8 --isl 8 --osl 16 --slo request_latency<2s",
    ),
    # A request that finds no free slot waits for a whole reply.
    "llama.cpp-slots": (
        ROOT / "bench/llm-server",
        "--threads 2 --parallel {slots}",
        "--vary slots=1,2,3,4,6,8 --isl 8 --osl 48 --extra-inputs ignore_eos:true --slo ttft.p90<800ms",
    ),
}


def tune(name, folder, *more):
    script, server_flags, flags = CASES[name]
    serve = f"{shlex.quote(str(script))} {{port}} {server_flags}"
    command = [sys.executable, "-m", "prony", "tune", "--serve", serve, *flags.split(), "--benchmark-duration", "4"]
    command += ["--over", "concurrency", "--artifact-dir", str(folder), "--no-resume", "-o", "json", *more]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(f"The tuning of {name} exited with code {done.returncode}.")
    return json.loads(done.stdout)


def show(title, tuning):
    print(f"  {title}: {tuning['server_seconds']:.0f} s. {tuning['sentence']}")
    for each in tuning["settings"]:
        interval = f"holds {each['capacity']}, fails at {each['fails_at']}"
        print(f"    {each['folder']:<20}{each['status']:<10}{each['server_seconds']:>6.0f} s  {interval}", flush=True)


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
