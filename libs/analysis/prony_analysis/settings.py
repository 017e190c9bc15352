"""A run's settings in words: its load, its workload, and each setting under a dotted name."""

import math
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from prony_analysis.runs import Run
from prony_common.masking import is_secret, mask

LOADS = ("concurrency", "rate", "users")
MOST_SETTINGS = 300
DEEPEST = 8
LONGEST = 300
NOT_SETTINGS = ("artifacts", "runtime.ui", "datasets.random_seed", "datasets.name", "phases.name", "phases.kind")
LENGTH_TOLERANCE = 0.25


def load_of(run: Run, key: str) -> float | None:
    value = run.phases[-1].get(key) if run.phases else None
    return value if isinstance(value, int | float) and 0 < value < 1e18 else None


def load_words(run: Run) -> str:
    return ", ".join(f"{key} {value:g}" for key in LOADS if (value := load_of(run, key)))


def _flat(value: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
    """A list of one is named without a number."""
    if name in NOT_SETTINGS or depth > DEEPEST or value is None:
        return
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flat(each, f"{name}.{key}".lstrip("."), depth + 1)
    elif isinstance(value, list):
        for number, each in enumerate(value):
            yield from _flat(each, f"{name}.{number}" if value[1:] else name, depth + 1)
    elif isinstance(value, str):
        text = value[: 4 * LONGEST]
        plain = text.isalnum() and len(text) < 16
        hidden = is_secret(name.rpartition(".")[2], text)
        yield name[:LONGEST], "<redacted>" if hidden else text if plain else mask(text)[:LONGEST]
    else:
        yield name[:LONGEST], str(value).lower().removesuffix(".0")


def tool_of(run: Run) -> str:
    name = "prony" if "prony_version" in run.summary else "aiperf"
    return f"{name} {str(run.summary.get(f'{name}_version', ''))[:40]}".strip()


def settings_of(run: Run) -> dict[str, str]:
    found = zip(_flat(run.config, "", 0), range(MOST_SETTINGS), strict=False)
    return {"tool": tool_of(run)} | dict(pair for pair, _ in found)


def _length(measured: float, asked: str) -> str:
    """As it was asked for, unless the server made something else of it."""
    if asked.isdecimal() and abs(measured - int(asked)) <= LENGTH_TOLERANCE * int(asked):
        return asked
    step = max(1, 5 * 10 ** (math.floor(math.log10(measured)) - 1))
    return f"about {round(measured / step) * step:.0f}"


def workload_of(run: Run, settings: dict[str, str]) -> str:
    """Runs with the same words can be ranked together."""
    lengths = [
        f"{_length(measured, settings.get(f'datasets.prompts.{side[0]}sl.mean', ''))} {side[:-3]}"
        for side in ("input", "output")
        if (measured := run.figure(f"{side}_sequence_length")) >= 1
    ]
    kind = f"{settings.get('endpoint.type', '')}{', not streamed' * (settings.get('endpoint.streaming') == 'false')}"
    data = PurePath(settings.get("datasets.path", "")).name or settings.get("datasets.dataset", "")
    load = load_words(run) + f", {len(run.phases)} phases" * bool(run.phases[1:])
    return " · ".join(filter(None, [", ".join(run.models)[:LONGEST], kind, data, ", ".join(lengths), load]))
