"""Makes the mock server produce causes at three strengths, and counts how often `prony explain` ranks each first.

It covers the GPU rules, which tests/servers cannot, and takes no real server.

causes.py [CAUSE ...] [--seeds N ...] [--keep DIR]
"""

import argparse
import json
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

PRONY = [sys.executable, "-m", "prony"]
USUAL = {"--concurrency": "8", "--isl": "128", "--osl": "32", "--benchmark-duration": "4"}
OPEN = "--concurrency 1000 --request-rate"
# cause: the mock server's flags, with | between replicas; the load's flags; and the values for {} in both
CASES = {
    "queueing": ("--max-batch {}", "--concurrency 16", [12, 8, 2]),
    "queueing, by rate": ("--max-batch 8", f"{OPEN} {{}}", [24, 30, 40]),
    "queueing, no metrics": ("--max-batch {}", "--concurrency 16 --no-server-metrics", [12, 8, 4]),
    "kv-cache-full": ("--kv-tokens {}", "--concurrency 16 --osl 96", [3000, 2000, 1000]),
    "prefill-stall": ("--prefill-chunk 16384", "--isl - --osl - --seq-dist '64,64:75;{},16:25'", [3000, 6000, 12000]),
    "prefix-cache": ("", "--isl 512 --num-dataset-entries {}", [40, 20, 4]),
    "cold-start": ("--cold-seconds 1 --slowdown {}", "", [1.7, 3, 6]),
    "drift": ("--drift {}", "--benchmark-duration 6", [0.07, 0.15, 0.4]),
    "slow-replica": ("|--step-ms {}", "", [14, 20, 40]),
    "slow-gpu": ("--gpus 4 --gpu-fault clock --fault-after 0 --slowdown {}", "", [1.2, 1.5, 2]),
    "thermal-throttling": ("--gpu-fault thermal --slowdown {}", "", [1.2, 1.5, 2]),
    "power-throttling": ("--gpu-fault power --slowdown {}", "", [1.2, 1.5, 2]),
    "gpu-errors": ("--gpu-fault {}", "", ["xid --xid 79", "xid --xid 31", "ecc"]),
    "buffering-proxy": ("--buffer-events {}", "", [3, 8, 1000]),
    "rate-limited": ("--rate-limit {}", f"{OPEN} 40", [25, 15, 5]),
    "server-errors": ("--error-rate {}", "", [0.08, 0.2, 0.5]),
    "short-outputs": ("--short-rate {}", "", [0.25, 0.5, 1]),
    "client-limited": ("", f"{OPEN} 40 --workers-max 1", [0.08, 0.2, 0.5]),
    "healthy": ("", "{}", ["--concurrency 1", "--concurrency 8", "--concurrency 48"]),
    "healthy, by rate": ("", f"{OPEN} {{}}", [5, 20, 60]),
    "healthy, mixed": (
        "|",
        "{}",
        ["--isl 400 --isl-stddev 150 --osl-stddev 12", "--no-streaming", "--no-server-metrics"],
    ),
}


def starve(process, pause_s):
    """Stops the worker again and again, as a CPU quota would."""
    while process.poll() is None:
        with suppress(OSError):
            for launcher in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
                for pid in Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split():
                    if b"worker" in Path(f"/proc/{pid}/cmdline").read_bytes():
                        subprocess.run(
                            f"kill -{signal.SIGSTOP} {pid}; sleep {pause_s}; kill -{signal.SIGCONT} {pid}",
                            shell=True,
                            stderr=-3,
                        )
        time.sleep(0.3)


def findings(case, strength, seed, folder):
    servers, load, _ = CASES[case]
    words = shlex.split(load.format(strength))
    flags = [word for flag, value in USUAL.items() if flag not in words for word in (flag, value)]
    flags += [word for word, after in zip(words, [*words[1:], ""], strict=False) if "-" not in (word, after)]
    with ExitStack() as running:
        for own in servers.format(strength).split("|"):
            command = [*PRONY, "mock-server", "--port", "0", "--seed", str(seed), *own.split()]
            server = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            running.callback(server.kill)
            flags += ["--url", url := server.stdout.readline().split()[-1]]
        flags += ["--gpu-telemetry", f"{url}/dcgm/metrics", "--random-seed", str(seed), "--artifact-dir", str(folder)]
        with subprocess.Popen([*PRONY, "profile", *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            if case == "client-limited":
                starve(run, strength)
    return [
        each["id"]
        for each in json.loads(subprocess.check_output([*PRONY, "explain", folder, "-o", "json"]))["findings"]
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("causes", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    options = parser.parse_args()
    print("| Cause | Runs | Ranked first | Ranked lower | Missed | Other findings |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.causes:
            cause = case.partition(",")[0]
            root = (options.keep or Path(scratch)) / case.replace(", ", "-").replace(" ", "-")
            runs = [
                findings(case, strength, seed, root / f"{n}-{seed}")
                for n, strength in enumerate(CASES[case][2])
                for seed in options.seeds
            ]
            first = sum(ids[:1] == [cause] for ids in runs)
            found = sum(cause in ids for ids in runs)
            others = [each for ids in runs for each in ids if each != cause]
            counts = ["", "", ""] if cause == "healthy" else [first, found - first, len(runs) - found]
            listed = ", ".join(f"{others.count(each)} {each}" for each in dict.fromkeys(others)) or "none"
            print(f"| {case} | {len(runs)} | {' | '.join(map(str, counts))} | {listed} |", flush=True)
