"""Fits real servers by their URLs, measures loads that were not fitted, and prints the predictions' errors.

On Dynamo it also changes the replicas and the limits after the fit, and searches with and without the model. It takes
about a quarter of an hour, and needs a quiet machine. --scale 0.25 shortens all but the searches.

predict_real.py [dynamo] [llama] [--scale X] [--no-search] [--keep DIR]
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from servers.stacks import COMMANDS, one_server

COMMANDS["llama"] = os.environ.get("PRONY_TEST_LLAMA") or str(Path(__file__).with_name("llm-server"))
FIGURES = {
    "TTFT p50": ("time_to_first_token", "p50"),
    "TTFT p95": ("time_to_first_token", "p95"),
    "ITL p50": ("inter_token_latency", "p50"),
    "latency p50": ("request_latency", "p50"),
    "req/s": ("request_throughput", "avg"),
}
NEAR_SATURATION = 0.75
WHOLE_REPLIES = "--extra-inputs ignore_eos:true"
# The engine is slowed down, so that the frontend and Prony need little of the CPU beside it.
WORKER = "--speedup-ratio 0.3 --max-num-seqs 16 --max-num-batched-tokens 2048"
SMALLER = "--speedup-ratio 0.3 --max-num-seqs 6 --max-num-batched-tokens 512"
CHAT, RAG, LONG = "--isl 300 --osl 60", "--isl 1500 --osl 20", "--isl 100 --osl 120"
SEARCHES = (f"{CHAT} --slo ttft.p95<600ms", f"{RAG} --over concurrency --slo request_latency.p95<2500ms")
# For each server: the fit's seconds and a load's, and then its stacks. The first stack is fitted. Each has the server's
# flags, what predict is told of them, and loads: lengths with a share of the most that it completes, or a concurrency.
SERVERS = {
    "dynamo": (
        75,
        10,
        [
            (WORKER, "", [(CHAT, 0.3), (RAG, 0.5), (LONG, 0.65), (CHAT, 0.9), (CHAT, 24)]),
            (f"{WORKER} + {WORKER}", "--replicas 2", [(CHAT, 0.6), (RAG, 0.85), (CHAT, 48)]),
            (SMALLER, "--max-batch 6 --prefill-chunk 512", [(RAG, 0.5), (CHAT, 0.85), (CHAT, 12)]),
        ],
    ),
    "llama": (
        120,
        25,
        [("--threads 1", "", [("--isl 60 --osl 24", 0.35), ("--isl 120 --osl 12", 0.6), ("--isl 40 --osl 30", 0.85),
                              ("--isl 80 --osl 20", 6)])],
    ),
}  # fmt: skip


def prony(line):
    command = [sys.executable, "-m", "prony", *shlex.split(line), "-o", "json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(f"prony {line}\n{done.stderr}")
    return json.loads(done.stdout)


def compare(url, model, told, lengths, amount, seconds, folder, seed):
    """Gives the share of the capacity, and for each figure its error and whether the range held the measurement."""
    lengths += " --random-range-ratio 0.3"
    most = prony(f"predict {model} {told} {lengths} --request-count 300")["max_request_throughput"]
    load = f"--concurrency {amount}" if amount > 1 else f"--request-rate {amount * most:.3g}"
    flags = f"{lengths} {load} --benchmark-duration {seconds} --random-seed {seed}"
    predicted = prony(f"predict {model} {told} {flags}")
    measured = prony(f"profile --url {url} {flags} {WHOLE_REPLIES} --artifact-dir {folder}")
    found = {}
    for title, (tag, statistic) in FIGURES.items():
        truth = measured[tag][statistic]
        low, high = predicted["range"][tag][statistic]
        found[title] = predicted[tag][statistic] / truth - 1, low <= truth <= high
    cells = [f"{error:+.0%}{'' if is_held else ' *'}" for error, is_held in found.values()]
    use = "full" if amount > 1 else f"{amount:.0%}"
    print("|", " | ".join([told or "as fitted", lengths.partition(" --random")[0], load, use, *cells]), "|", flush=True)
    return amount, found


def summarise(results):
    for title, chosen in (
        (f"below {NEAR_SATURATION:.0%}", [found for amount, found in results if amount < NEAR_SATURATION]),
        ("nearer saturation", [found for amount, found in results if amount >= NEAR_SATURATION]),
    ):
        errors = ", ".join(f"{name} {median(abs(found[name][0]) for found in chosen):.0%}" for name in FIGURES)
        held = [is_held for found in chosen for _, is_held in found.values()]
        print(f"Median errors of {len(chosen)} loads {title}: {errors}. The range held {sum(held)} of {len(held)}.")
    full = [abs(found["req/s"][0]) for amount, found in results if amount > 1]
    print(f"Median error of the capacity, as the throughput of a full server: {median(full):.0%}.")


def search(url, model, folder):
    lines = []
    for flags, like in product(SEARCHES, ("", f"--like {model}")):
        found = prony(f"search --url {url} {flags} {WHOLE_REPLIES} {like} --artifact-dir {folder}/search{len(lines)}")
        summaries = [json.loads(path.read_text()) for path in Path(found["folder"]).glob("*/*_aiperf.json")]
        seconds = sum(each["benchmark_duration"]["avg"] for each in summaries)
        title = f"with the model, which predicts {found['prediction']['load']}" if like else "without the model"
        lines.append(f"Search of {flags}, {title}: {found['answer']}, {len(summaries)} runs, {seconds:.0f} s of load.")
    return lines


def check(name, options, folder):
    fit_s, load_s, stacks = SERVERS[name]
    model = folder / "model.json"
    results, lines = [], []
    for flags, told, loads in stacks:
        with one_server(name, flags, folder / "server.log") as server:
            if not results:
                began = time.monotonic()
                seconds = max(20, fit_s * options.scale)
                prony(
                    f"fit --url {server.url} --benchmark-duration {seconds} --save {model} --artifact-dir {folder}/fit"
                )
                print(f"\n{name}: fitted in {time.monotonic() - began:.0f} s. A * marks a value outside the range.\n")
                print("| Server | Lengths | Load | Of capacity |", " | ".join(FIGURES), "|")
                print("|---|---|---|--:|" + "--:|" * len(FIGURES))
                if name == "dynamo" and not options.no_search:
                    lines = search(server.url, model, folder)
            for lengths, amount in loads:
                seed = len(results) + 1
                place = folder / f"load_{seed}"
                results.append(compare(server.url, model, told, lengths, amount, load_s * options.scale, place, seed))
    print()
    summarise(results)
    print(*lines, sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="*", default=list(SERVERS))
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--no-search", action="store_true")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.servers:
            folder = (options.keep or Path(scratch)) / name
            folder.mkdir(parents=True, exist_ok=True)
            check(name, options, folder)


if __name__ == "__main__":
    main()
