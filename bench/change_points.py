"""How often History's change-point method marks a shift that is not there, and how often it finds one that is.

The series are simulated from fixed seeds. It takes under a minute.
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from prony_analysis.change_points import find_shifts
from support.series import NOISES, false_alarms, noisy_series, power

LENGTHS = {5: 2000, 6: 2000, 10: 2000, 30: 2000, 100: 1000, 500: 400, 2000: 200}
DROPS = [(0.02, 0.1), (0.05, 0.1), (0.05, 0.2), (0.1, 0.3)]
RUNS_AROUND = [(4, 2), (6, 4), (20, 2), (20, 5), (20, 20)]


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def head(*cells):
    print()
    row(*cells)
    print(f"|---|{'--:|' * (len(cells) - 1)}")


def main():
    head("Noise of 20%, no shift", *(f"{count:,} runs" for count in LENGTHS))
    for noise in NOISES:
        rates = [false_alarms(noise, count, tries) for count, tries in LENGTHS.items()]
        row(noise, *(f"{shift:.1%} / {newest:.1%}" for shift, newest in rates))
    head("Drop, noise", *(f"{before} + {after} runs" for before, after in RUNS_AROUND))
    for deviation, drop in DROPS:
        rates = [[power(noise, deviation, drop, *runs, 500) for noise in NOISES] for runs in RUNS_AROUND]
        row(f"{drop:.0%}, {deviation:.0%}", *(" / ".join(f"{rate:.0%}" for rate in each) for each in rates))
    series = noisy_series("normal", 0.05, 2000, 1)[0].tolist()
    began = time.process_time()
    find_shifts(series)
    print(f"\nA series of 2,000 runs takes {1000 * (time.process_time() - began):.0f} ms.")


if __name__ == "__main__":
    main()
