"""How fast the dashboard answers over 10,000 stored runs, one of them of 1,000,000 requests. It takes 2 GB of disk."""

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
from support.processes import fetch, mock_server, prony, serving

RUNS, REQUESTS, SAMPLE, TRIES = 10_000, 1_000_000, 2000, 40
SUMMARY, RECORDS = "profile_export_aiperf.json", "profile_export.jsonl"


def fill(root):
    """Copies of one real run. The long one repeats its records, at later and later times."""
    with mock_server("--step-ms", "1") as url:
        prony(
            f"profile --url {url} --osl 8 --isl 20 --concurrency 32 --request-count {SAMPLE} --artifact-dir",
            root / "real",
        )
    summary, dice = json.loads((root / "real" / SUMMARY).read_text()), random.Random(1)
    for number in range(RUNS - 1):
        summary["benchmark_id"] = f"{number:012x}"
        summary["start_time"] = (datetime(2026, 1, 1) + timedelta(minutes=30 * number)).isoformat()
        summary["input_config"]["models"]["items"][0]["name"] = f"model-{number % 20}"
        summary["output_token_throughput"]["avg"] = dice.gauss(5000, 100)
        (folder := root / (f"run-{number}" if number else "long")).mkdir()
        (folder / SUMMARY).write_text(json.dumps(summary, indent=2))
    records = [json.loads(line) for line in (root / "real" / RECORDS).read_text().splitlines()]
    parts = [(each["metadata"], json.dumps(each["metrics"], separators=(",", ":"))) for each in records]
    with (root / "long" / RECORDS).open("w") as file:
        for _ in range(REQUESTS // SAMPLE):
            for metadata, metrics in parts:
                metadata |= {key: value + 2 * 10**9 for key, value in metadata.items() if key.endswith("_ns")}
                file.write(f'{{"metadata":{json.dumps(metadata)},"metrics":{metrics}}}\n')


def milliseconds(action):
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)


def measure(url):
    lists = ["jobs", "jobs?sort=name&order=asc&offset=9000", "jobs?q=model-7&sort=output_tokens_per_second"]
    long = [f"jobs/{0:012x}{part}" for part in ("", "/explanation", "/charts")]
    for path in [*lists, "totals", "leaderboard?metric=ttft.p99", "history", *long]:
        times = [milliseconds(lambda: fetch(f"{url}api/v1/{path}")) for _ in range(TRIES) if not time.sleep(0.1)]  # noqa: B023
        print(f"{path:50} median {statistics.median(times):4.0f} ms, slowest {max(times):4.0f} ms")
    with chromium() as browser:
        page = browser.new_page()
        for visit in ("first", "second", "third"):
            page.goto("about:blank")
            began = time.perf_counter()
            page.goto(f"{url}#/{long[0]}")
            marks = [
                (page.wait_for_function(f"document.querySelector('{selector}')"), time.perf_counter() - began)[1]
                for selector in (".tiles", ".js-plotly-plot")
            ]
            print(
                f"The long run's page, {visit} visit: its figures after {marks[0]:.2f} s, its charts after "
                f"{marks[1]:.2f} s"
            )


with tempfile.TemporaryDirectory() as scratch:
    fill(Path(scratch))
    began = time.perf_counter()
    with serving(scratch) as address:
        print(f"{RUNS:,} runs were indexed in {time.perf_counter() - began:.1f} s.")
        measure(address)
