"""How well `prony fit` predicts real GPU measurements that it was not fitted to.

    python bench/predictions.py MEASUREMENTS [--only NAME ...] [--rows] [--keep FOLDER]

MEASUREMENTS holds the public data sets that docs/prediction-accuracy.md lists. Each becomes result folders through
`prony import`: as it is where that reads the format, and otherwise rewritten in one that it reads.
"""

import argparse
import csv
import gzip
import json
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from prony._commands.import_ import import_files
from prony_analysis.runs import Run, find_runs
from prony_prediction.fitting import fit, read_loads, utilisation_of
from prony_prediction.observations import MEAN_GAP
from prony_prediction.server_model import LIMIT_TITLES, Limits
from prony_prediction.simulate import ITL, LATENCY, THROUGHPUT, TTFT, figures, simulate
from prony_prediction.trust import NEAR_SATURATION, poor_fit, range_factors

COLUMNS = {"ITL": f"{ITL}.p50", "Latency": f"{LATENCY}.p50", "TTFT p50": f"{TTFT}.p50", "TTFT p95": f"{TTFT}.p95"}
NONE = Limits()


@dataclass
class Split:
    name: str
    fitted: list[Run]
    tested: list[Run]
    limits: Limits = NONE
    tested_limits: Limits | None = None
    capacities: dict[Path, float] = field(default_factory=dict)
    """For each tested run, the most requests per second that its workload was seen to reach."""
    second_half_only: bool = False


def imported(folder: Path, document: object) -> Run:
    """`document` is a file, or its content."""
    if not folder.exists():
        if not isinstance(document, Path):
            path = folder.parent / f"{folder.name}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(document))
            document = path
        import_files([document], folder)
    return find_runs(folder)[""][0]


def guidellm_report(row: dict[str, str]) -> dict:
    def figure(name: str, scale: float = 1) -> dict:
        percentiles = {each: float(row[f"{name}_{each}"]) * scale for each in ("p50", "p90", "p95", "p99")}
        mean = float(row[f"{name}_mean"]) * scale
        return {"successful": {"mean": mean, "median": percentiles["p50"], "percentiles": percentiles}}

    def lengths(name: str) -> dict:
        return {"successful": {each: float(row[f"{name}_{each}"]) for each in ("mean", "min", "max")}}

    metrics = {
        "time_to_first_token_ms": figure("ttft_ms"),
        "inter_token_latency_ms": figure("itl_ms"),
        "request_latency": figure("e2e_ms", 0.001),
        "prompt_token_count": lengths("input"),
        "output_token_count": lengths("output"),
        "requests_per_second": {"successful": {"mean": float(row["requests_per_s"])}},
    }
    totals = {"successful": row["succeeded"], "incomplete": row["incomplete"], "errored": row["errored"]}
    strategy = {"type_": row["strategy"], "rate": float(row["rate"] or 0)}
    benchmark = {"args": {"strategy": strategy}, "metrics": metrics, "duration": float(row["seconds"])}
    return {"benchmarks": [benchmark | {"request_totals": {name: int(count) for name, count in totals.items()}}]}


def bench_serve_result(inputs, outputs, ttfts, latencies, seconds, **more) -> dict:
    """One event holds all that follows the first token, since the sources have no token times."""
    return {
        "backend": "vllm",
        "duration": seconds,
        "completed": len(inputs),
        "total_input_tokens": sum(inputs),
        "total_output_tokens": sum(outputs),
        "request_throughput": len(inputs) / seconds,
        "mean_ttft_ms": 1000 * float(np.mean(ttfts)),
        "median_ttft_ms": 1000 * float(np.median(ttfts)),
        "input_lens": inputs,
        "output_lens": outputs,
        "ttfts": ttfts,
        "itls": [[max(0, latency - ttft)] for ttft, latency in zip(ttfts, latencies, strict=True)],
        "errors": [""] * len(inputs),
        **more,
    }


def workloads(data: Path, work: Path) -> list[Split]:
    """Each workload has a run with one request at a time, one with 512, and eight at rising rates."""
    by_lengths = defaultdict(list)
    with (data / "llama8b-16-workloads.csv").open() as file:
        for row in csv.DictReader(file):
            own = by_lengths[int(row["input"]), int(row["output"])]
            run = imported(work / f"{row['input']}-{row['output']}-{len(own)}", guidellm_report(row))
            # The table's ITL is over requests, which the import cannot know of a guidellm report.
            run.summary[ITL] = {"avg": float(row["itl_ms_mean"]), "p50": float(row["itl_ms_p50"])}
            own.append(run)
    capacities = {
        run.folder: max(each.figure("request_throughput") for each in own) for own in by_lengths.values() for run in own
    }
    everything = [run for own in by_lengths.values() for run in own]

    def split(name: str, fitted: list[Run]) -> Split:
        folders = {run.folder for run in fitted}
        return Split(name, fitted, [run for run in everything if run.folder not in folders], capacities=capacities)

    nine = [by_lengths[lengths][row] for lengths in ((64, 64), (4096, 64), (1024, 1024)) for row in (0, 5, 1)]
    middle = [by_lengths[lengths][row] for lengths in ((256, 256), (1024, 256), (256, 1024)) for row in (2, 5, 8)]
    own = by_lengths[1024, 256]
    return [
        split("16 workloads, from 9 runs of 3 extreme ones", nine),
        split("16 workloads, from 9 runs of 3 middle ones, none saturated", middle),
        Split(
            "One workload, from 4 of its 10 runs", own[::3], [own[n] for n in range(10) if n % 3], capacities=capacities
        ),
    ]


def batch_limit(data: Path, work: Path) -> list[Split]:
    runs = {}
    capacities = {}
    for seqs in (128, 192):
        files = sorted((data / "h100-llama8b" / f"seqs{seqs}").glob("stage_*"))
        runs[seqs] = [imported(work / f"{seqs}-{number}", path) for number, path in enumerate(files)]
        capacities |= {run.folder: max(each.figure("request_throughput") for each in runs[seqs]) for run in runs[seqs]}
    return [
        Split("H100, batch limit 128 to 192", runs[128], runs[192], Limits(128), Limits(192), capacities),
        Split("H100, batch limit 192 to 128", runs[192], runs[128], Limits(192), Limits(128), capacities),
        Split("H100, other rates, limit not given", runs[128][::2], runs[128][1::2], capacities=capacities),
    ]


def full_cache(data: Path, work: Path) -> list[Split]:
    """These have one load each. The fit sees the run as if it had been stopped when half of the requests had ended."""
    splits = []
    for name, limits in (("rtx4090", Limits(256, 2048, 41_408)), ("rtxpro6000", Limits(128, 2048))):
        with gzip.open(data / f"{name}-llama8b" / "requests.jsonl.gz") as file:
            rows = sorted(map(json.loads, file), key=lambda row: row["queued_ts"])
        starts = [row["queued_ts"] for row in rows]
        ends = [row["last_token_ts"] for row in rows]
        lengths = [[row[key] for row in rows] for key in ("input_toks", "output_toks")]
        runs = []
        for label, stop in (("half", float(np.median(ends))), ("whole", max(ends))):
            keys = ("first_token_ts", "last_token_ts")
            times = [[max(0, min(stop, row[key]) - row["queued_ts"]) for row in rows] for key in keys]
            errors = ["" if end <= stop else "stopped" for end in ends]
            result = bench_serve_result(*lengths, *times, stop - starts[0], start_times=starts, request_rate=10)
            runs.append(imported(work / f"{name}-{label}", result | {"errors": errors, "completed": errors.count("")}))
        capacities = {runs[1].folder: runs[1].figure("request_throughput")}
        for words, given in (("", limits), (", limits not given", NONE)):
            splits.append(
                Split(f"{name}, later from earlier{words}", runs[:1], runs[1:], given, None, capacities, True)
            )
    return splits


def large_model(data: Path, work: Path) -> list[Split]:
    runs = {
        rate: imported(work / str(rate), data / "h100x8-llama405b" / f"rate{rate}.json.gz") for rate in (16, 32, 1000)
    }
    capacities = {run.folder: run.figure("request_throughput") for run in runs.values()}
    return [
        Split(
            f"405B, from rate {rate}",
            [runs[rate]],
            [runs[each] for each in runs if each != rate],
            Limits(256, 512),
            None,
            capacities,
        )
        for rate in (16, 32)
    ]


def closed_loops(data: Path, work: Path) -> list[Split]:
    def levels(name: str) -> dict[int, Run]:
        with gzip.open(data / "a10g-llama8b" / f"{name}.json.gz") as file:
            document = json.load(file)
        size = document["scenario_config"]["requests_per_level"]
        runs = {}
        for number, concurrency in enumerate(document["scenario_config"]["concurrency_levels"]):
            rows = [row for row in document["requests"][number * size : (number + 1) * size] if row["success"]]
            ttfts, latencies = ([row[key] / 1000 for row in rows] for key in ("ttft_ms", "total_ms"))
            slots = [0.0] * concurrency  # the file has no duration, but a closed loop implies it
            for latency in latencies:
                slots[slots.index(min(slots))] += latency
            lengths = ([row[key] for row in rows] for key in ("prompt_len", "output_tokens"))
            result = bench_serve_result(*lengths, ttfts, latencies, max(slots), max_concurrency=concurrency)
            runs[concurrency] = imported(work / f"{name}-{concurrency}", result | {"request_rate": "inf"})
        return runs

    splits = []
    for server in ("vllm", "sglang"):
        runs = levels(f"throughput_ramp_extended_{server}")
        for fitted in ((1, 8, 64), (1, 4, 8, 16)):
            name = f"A10G {server}, from concurrency {', '.join(map(str, fitted))}"
            splits.append(Split(name, [runs[n] for n in fitted], [runs[n] for n in runs if n not in fitted]))
    others = [run for length in (64, 256, 1024) for run in levels(f"decode_length_sweep_{length}_vllm").values()]
    return [
        *splits,
        Split("A10G vllm, other reply lengths", list(levels("throughput_ramp_extended_vllm").values()), others),
    ]


def rate_sweep(data: Path, work: Path) -> list[Split]:
    """Nothing in the method was chosen with this set in view."""
    if not work.exists():
        import_files([data.parent / "results" / "sglang-bench-serving.jsonl"], work)

    def runs(dataset: str, *rates: int) -> list[Run]:
        return [find_runs(work / f"dataset_{dataset}__rate_{rate}")[""][0] for rate in rates]

    most = runs("random", 16)[0].figure("request_throughput")
    capacities = {run.folder: most for run in runs("random", 1, 2, 4, 8, 16)}
    return [
        Split("70B, from rates 1, 4, 16", runs("random", 1, 4, 16), runs("random", 2, 8), capacities=capacities),
        Split("70B, from rates 1, 2, 4", runs("random", 1, 2, 4), runs("random", 8, 16), capacities=capacities),
        Split("70B, from rates 2, 8", runs("random", 2, 8), runs("random", 1, 4, 16), capacities=capacities),
        Split("70B, ShareGPT from random prompts", runs("random", 1, 2, 4, 8, 16), runs("sharegpt", 4, 8)),
    ]


SETS = {each.__name__: each for each in (workloads, batch_limit, full_cache, large_model, closed_loops, rate_sweep)}


def predictions(split: Split, show_rows: bool) -> list[dict]:
    """For each tested run: whether it is near saturation, each figure's error, and whether the range held."""
    began = time.process_time()
    model = fit(split.fitted, split.limits)
    if show_rows:
        print(f"\n{split.name}: fitted in {time.process_time() - began:.0f} s")
        print(" ".join(f"{name}={getattr(model.costs, name):.3g}" for name in model.costs.__struct_fields__))
        print(*(getattr(model, name) for name in LIMIT_TITLES), poor_fit(model) or "")
    loads, _ = read_loads(split.tested, split.tested_limits or split.limits, None, np.random.default_rng(1))
    remark = " (called untested)" if not model.checks else " (called poor)" if poor_fit(model) else ""
    rows = []
    for run, parts in zip(split.tested, loads, strict=True):
        seen = parts[-1] if split.second_half_only else parts[0]
        times = simulate(model, seen.load, limits=seen.limits)
        found = seen.figures(times)
        factors = range_factors(model, seen.load, figures(seen.load, times), 1, seen.limits, "round_robin")
        capacity = split.capacities.get(run.folder)
        share = max(seen.offered or 0, seen.typical.throughput) / capacity if capacity else utilisation_of(seen, model)
        row = {"near": share >= NEAR_SATURATION, "errors": {}, "held": [], "widths": [], "remark": remark}
        keys = {title: key if key in seen.measured or title != "ITL" else MEAN_GAP for title, key in COLUMNS.items()}
        if capacity and seen.typical.may_queue and share > 0.97 and (seen.offered or np.inf) > 1.1 * capacity:
            keys["Capacity"] = THROUGHPUT
        for title, key in keys.items():
            if key in seen.measured and key in found:
                low, high = (found[key] * each for each in factors[key])
                row["errors"][title] = found[key] / seen.measured[key] - 1
                row["held"].append(low <= seen.measured[key] <= high)
                row["widths"].append(high / max(low, 1e-9))
        rows.append(row)
        if show_rows:
            errors = "  ".join(f"{title} {error:+6.1%}" for title, error in row["errors"].items())
            held = "".join("+" if each else "-" for each in row["held"])
            print(f"  {run.folder.name[-24:]:24} {share:5.2f}  {errors}  {held}")
    return rows


def table_line(name: str, rows: list[dict]) -> str:
    cells = [name + rows[0]["remark"], str(len(rows))]
    for title in (*COLUMNS, "Capacity"):
        errors = [abs(row["errors"][title]) for row in rows if title in row["errors"]]
        cells.append(f"{np.median(errors):.1%}" if errors else "")
    cells.append(f"{np.mean([each for row in rows for each in row['held']]):.0%}")
    cells.append(f"{np.median([each for row in rows for each in row['widths']]):.2f}")
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurements", type=Path)
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--rows", action="store_true", help="Print each model, and each tested run's errors.")
    parser.add_argument("--keep", type=Path, help="Keep the result folders here, and use those that are there.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        splits = [
            each
            for name in options.only
            for each in SETS[name](options.measurements, (options.keep or Path(scratch)) / name)
        ]
        results = {split.name: predictions(split, options.rows) for split in splits}
    for near, title in ((False, "Below 75% of capacity"), (True, "Nearer saturation, or above it")):
        print(f"\n| {title} | Runs | {' | '.join(COLUMNS)} | Capacity | In range | High / low |\n|---|{'--:|' * 8}")
        for name, rows in results.items():
            if own := [row for row in rows if row["near"] == near]:
                print(table_line(name, own))


if __name__ == "__main__":
    main()
