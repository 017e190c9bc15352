"""How often `prony compare` fails a gate on real Dynamo runs: equal ones, a doubled median, and a quarter of errors.

Every run has the default number of requests. The slow server's engine runs at under half the speed. For the errors,
each prompt has one chance in four of being longer than the model takes, and Dynamo refuses those.
"""

import argparse
import itertools
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prony_analysis.compare import Side, compare_pair
from prony_analysis.runs import find_runs
from prony_analysis.targets import ERRORS, Metric, parse_targets

SPEED = 0.5
SLOW_SPEED = 0.22
CONTEXT_TOKENS = 256
START_LIMIT_S = 600
HEALTHY = ["--isl", "16", "--osl", "8"]
A_QUARTER_TOO_LONG = ["--seq-dist", f"16,8:75;{2 * CONTEXT_TOKENS},8:25"]
RULES = [f"{name}.{statistic}>+10%" for name in ("ttft", "itl", "latency") for statistic in ("p50", "mean")]
RULES.append("throughput<-10%")
GATES = {rule: [rule] for rule in RULES} | {"all seven": RULES}
Sides = dict[str, list[Side]]
"""The runs at each concurrency."""


def is_ready(url: str) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"{url}/v1/models", timeout=5) as reply:
        return b'"id"' in reply.read()
    return False


@contextmanager
def dynamo(command: str, port: int, speed: float, log: Path) -> Iterator[str]:
    url = f"http://127.0.0.1:{port}"
    flags = ["--speedup-ratio", str(speed), "--max-model-len", str(CONTEXT_TOKENS)]
    with log.open("w") as output:
        try:
            server = subprocess.Popen([*shlex.split(command), str(port), *flags], stdout=output, stderr=output)
        except OSError as error:
            sys.exit(f"Cannot run {command}: {error.strerror}. Give the command that starts Dynamo.")
    try:
        deadline = time.monotonic() + START_LIMIT_S
        while not is_ready(url):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"Dynamo did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.5)
        yield url
    finally:
        server.terminate()
        server.wait()


def measure(url: str, workload: list[str], options: argparse.Namespace, folder: Path) -> Sides:
    """Each repeat has prompts of its own, and is then read as a single run."""
    print(f"Measuring {folder.name}", file=sys.stderr)
    command = [sys.executable, "-m", "prony", "sweep", "--url", url, "--concurrency", options.concurrency, *workload]
    command += ["--repeats", str(options.runs), "--max-error-rate", "100%"]
    done = subprocess.run([*command, "--artifact-dir", folder], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    points = find_runs(folder).values()
    return {
        str(runs[0].phases[0]["concurrency"]): [Side(run.folder.name, [run], []) for run in runs] for runs in points
    }


def share_failed(pairs: Iterable[tuple[Side, Side]], rules: list[str]) -> float:
    targets = parse_targets(rules, "--fail-on", changes=True)
    compared = [compare_pair(base, new, targets, 0.95) for base, new in pairs]
    return statistics.fmean(not all(check.passed for check in pair.checks) for pair in compared)


def typical(sides: list[Side], metric: Metric) -> float:
    return statistics.median(side.mean(metric) for side in sides)


def print_rates(base: Sides, slow: Sides, failing: Sides) -> None:
    titles = [f"Concurrency {load}, {sides[0].count} requests" for load, sides in base.items()]
    print(f"| Gate | {' | '.join(titles)} |\n|---{'|---' * len(titles)}|")
    for name, rules in GATES.items():
        cells = []
        for load, sides in base.items():
            equal = share_failed(itertools.permutations(sides, 2), rules)
            doubled = share_failed(itertools.product(sides, slow[load]), rules)
            errors = share_failed(itertools.product(sides, failing[load]), rules)
            cells.append(f"{equal:.1%} / {doubled:.0%} / {errors:.0%}")
        print(f"| {f'`{name}`' if name in RULES else name} | {' | '.join(cells)} |")


def print_what_was_compared(base: Sides, slow: Sides, failing: Sides) -> None:
    medians = [Metric(tag, "p50") for tag in ("time_to_first_token", "inter_token_latency", "request_latency")]
    for load, sides in base.items():
        ratios = ", ".join(f"{each.title} {typical(slow[load], each) / typical(sides, each):.2f}" for each in medians)
        rates = [side.mean(ERRORS) for side in failing[load]]
        print(
            f"Concurrency {load}: {len(sides)} independent runs of each kind. Slow over base: {ratios}. "
            f"Errors: {statistics.fmean(rates):.0f}% in all, and none in {rates.count(0)} of the runs."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dynamo", nargs="?", default="scripts/dynamo", help="The command that starts Dynamo.")
    parser.add_argument("--port", type=int, default=9100, help="The next port is used too.")
    parser.add_argument("--runs", type=int, default=15, help="Of each kind, at each concurrency.")
    parser.add_argument("--concurrency", default="1,8,32")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Keep the runs here.")
    options = parser.parse_args()
    if options.runs < 2:
        parser.error("--runs must be at least 2")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        log = Path(scratch, "dynamo.log")
        with dynamo(options.dynamo, options.port, SPEED, log) as url:
            base = measure(url, HEALTHY, options, folder / "base")
            failing = measure(url, A_QUARTER_TOO_LONG, options, folder / "errors")
        with dynamo(options.dynamo, options.port, SLOW_SPEED, log) as url:
            slow = measure(url, HEALTHY, options, folder / "slow")
        print("The share of pairs that fail the gate: equal runs / a doubled median / a quarter of errors.\n")
        print_rates(base, slow, failing)
        print("\nAll pairs are compared, so they share their runs.")
        print_what_was_compared(base, slow, failing)


if __name__ == "__main__":
    main()
