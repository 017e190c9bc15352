"""How fast the dashboard answers over 10,000 stored runs, one of them of 1,000,000 requests.

Making that run takes 10 to 20 minutes and 2.5 GB of disk. An argument says how often each route is asked.
"""

import json
import random
import statistics
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import chromium
from support.processes import fetch, mock_server, prony, serving, summary_in

RUNS = 10_000
REQUESTS = 1_000_000
TRIES = int(sys.argv[1]) if sys.argv[1:] else 100
LISTS = ["jobs", "jobs?sort=name&order=asc&offset=9000", "jobs?q=model-7&sort=output_tokens_per_second"]
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
FAST = ["--step-ms", "0", "--step-ms-per-request", "0", "--prefill-ms-per-token", "0", "--max-batch", "256"]


def fill(root):
    """The long run is a real one. The others are copies of its summary, with other models, times and figures."""
    with mock_server(*FAST) as url:
        load = f"--osl 4 --isl 8 --concurrency 256 --request-count {REQUESTS}"
        prony(f"profile --url {url} {load} --artifact-dir", root / "long")
    summary = summary_in(root / "long")
    dice = random.Random(1)
    assert summary["request_count"]["avg"] == REQUESTS
    for number in range(1, RUNS):
        summary["benchmark_id"] = f"{number:012x}"
        summary["start_time"] = (datetime(2026, 1, 1) + timedelta(minutes=30 * number)).isoformat()
        summary["input_config"]["models"]["items"][0]["name"] = f"model-{number % 20}"
        summary["output_token_throughput"]["avg"] = dice.gauss(5000, 100)
        (folder := root / f"run-{number}").mkdir()
        (folder / "profile_export_aiperf.json").write_text(json.dumps(summary, indent=2))


def milliseconds(url):
    time.sleep(0.1)
    began = time.perf_counter()
    fetch(url)
    return 1000 * (time.perf_counter() - began)


def visit(page, url):
    page.goto("about:blank")
    began = time.perf_counter()
    marks = []
    page.goto(url, wait_until="commit")
    for selector in (".tiles", ".columns .chart:last-child path"):
        while not page.locator(selector).count():
            time.sleep(0.01)
        page.evaluate(NEXT_FRAME)
        marks.append(time.perf_counter() - began)
    return "figures after {:.2f} s, charts after {:.2f} s".format(*marks)


def time_page(url):
    for _ in range(3):
        with chromium() as browser:
            page = browser.new_page()
            print(f"A new browser has the long run's {visit(page, url)}; a second time, {visit(page, url)}.")


def time_routes(url, paths):
    for path in paths:
        times = [milliseconds(f"{url}api/v1/{path}") for _ in range(TRIES)]
        print(f"{path:50} median {statistics.median(times):4.0f} ms, slowest {max(times):4.0f} ms")


def measure(root):
    began = time.perf_counter()
    long = f"jobs/{summary_in(root / 'long')['benchmark_id']}"
    with serving(root) as url:
        print(f"{RUNS:,} runs were indexed in {time.perf_counter() - began:.1f} s.")
        time_routes(url, [*LISTS, "totals", "leaderboard?metric=ttft.p99", "history"])
        time_routes(url, [long, f"{long}/explanation", f"{long}/charts"])
        time_page(f"{url}#/{long}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch))
        measure(Path(scratch))
