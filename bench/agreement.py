"""Sets Prony's figures beside a llama.cpp server's own. Usage: agreement.py URL [FLAG ...], on an idle server."""

import json
import subprocess
import sys
import tempfile
import urllib.request

url, *flags = sys.argv[1:]


def counters():
    with urllib.request.urlopen(f"{url}/metrics") as response:
        lines = (line.removeprefix("llamacpp:").split() for line in response.read().decode().splitlines())
        return {words[0]: float(words[1]) for words in lines if words[0] != "#"}


before = counters()
with tempfile.TemporaryDirectory() as folder:
    command = [sys.executable, "-m", "prony", "profile", "--url", url, *flags, "--artifact-dir", folder, "-o", "json"]
    # With no probe, every request that the server counts is one of the run's.
    ours = json.loads(subprocess.check_output([*command, "--no-probe"]))
theirs = {name: value - before[name] for name, value in counters().items()}

cached = ours.get("usage_prompt_cache_read_tokens", {}).get("sum")
gaps = theirs["tokens_predicted_total"] - ours["request_count"]["avg"]  # its decode time starts at the first token
print("ledger:", ours["ledger"])
print("output tokens:", ours["total_osl"]["avg"], "server:", theirs["tokens_predicted_total"])
print("input tokens:", ours["total_isl"]["avg"], "cached:", cached, "server, uncached:", theirs["prompt_tokens_total"])
print("inter-token latency, ms:", ours["inter_token_latency"]["avg"], end=" ")
print("server:", 1000 * theirs["tokens_predicted_seconds_total"] / gaps)
