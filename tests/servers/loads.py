"""Runs one case's load against a running server."""

import json
import random
import shlex
import signal
import subprocess
import time
from contextlib import ExitStack

from servers.stacks import buffering_proxy, pause
from support.processes import PRONY, descendants, until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK_TOKENS = 512


def write_trace(path, shared_blocks, own_blocks, families):
    """Rows of lengths and block ids. Each row begins with the blocks of one of some families."""
    dice = random.Random(time.time_ns())
    rows = []
    for _ in range(400):
        family = dice.randrange(families)
        ids = [100 * family + place for place in range(shared_blocks)]
        ids += [dice.randrange(10**6, 10**12) for _ in range(own_blocks)]
        rows.append({"input_length": BLOCK_TOKENS * len(ids), "output_length": 16, "hash_ids": ids})
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def workers_of(run):
    return [pid for pid, title in descendants(run.pid).items() if "worker" in title]


def disturb(run, server, folder, trouble, amount):
    live = folder / ".run" / "live.json"
    until(lambda: run.poll() is not None or live.exists(), 60)
    began = time.monotonic()
    while run.poll() is None:
        elapsed = time.monotonic() - began
        if trouble == "pause":
            time.sleep(1.7)
            pause(server.engines(), amount)
        elif trouble == "starve":
            time.sleep(0.3)
            pause(workers_of(run), amount)
        elif trouble == "interrupt":
            time.sleep(amount)
            run.send_signal(signal.SIGINT)
            run.wait()
        else:  # a neighbour takes the CPU: only at first, or more and more
            stopped = amount * (elapsed < 2) if trouble == "cold" else amount * elapsed
            pause(server.engines(), stopped)
            time.sleep(0.008)


def run_load(case, server, folder):
    """Beside Prony's own flags, a load has words that begin with @. `cases.py` says what they mean."""
    words = shlex.split(case.load)
    options = dict(word[1:].partition("=")[::2] for word in words if word.startswith("@"))
    flags = [word for word in words if not word.startswith("@")]
    if case.stack.program != "ollama":
        flags += ["--model", MODEL]
    if server.worker_urls and "frontend" not in options:
        flags += ["--server-metrics", *server.worker_urls]
    if "trace" in options:
        write_trace(trace := folder.with_suffix(".jsonl"), *map(int, options["trace"].split(",")))
        flags += ["--input-file", trace]
    with ExitStack() as stack:
        url = server.url
        if "buffer" in options:
            url = stack.enter_context(buffering_proxy(url, float(options["buffer"])))
        command = [*PRONY, "profile", "--url", url, *flags, "--artifact-dir", folder]
        with (
            folder.with_suffix(".txt").open("w") as screen,
            subprocess.Popen(command, stdout=screen, stderr=screen) as run,
        ):
            for trouble in options.keys() & {"pause", "starve", "interrupt", "cold", "drift"}:
                disturb(run, server, folder, trouble, float(options[trouble]))
    explained = subprocess.run([*PRONY, "explain", folder, "-o", "json"], capture_output=True, text=True)
    assert explained.returncode == 0, folder.with_suffix(".txt").read_text() + explained.stderr
    return json.loads(explained.stdout)
