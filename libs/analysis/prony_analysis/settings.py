"""A run's settings in words: its load, and each setting under a dotted name."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from prony_analysis.runs import Run
from prony_common.credentials import REDACTED
from prony_common.masking import is_secret, mask

LOADS = ("concurrency", "rate", "users")
MOST_PHASES = 3
MOST_SETTINGS = 300
DEEPEST = 8
LONGEST = 300
NOT_SETTINGS = (
    "artifacts",
    "runtime.ui",
    "datasets.random_seed",
    "datasets.random_seed_given",
    "datasets.name",
    "phases.name",
    "phases.kind",
)


def _amount(phase: dict[str, Any], key: str) -> float | None:
    value = phase.get(key)
    return value if isinstance(value, int | float) and 0 < value < 1e18 else None


def load_of(run: Run, key: str) -> float | None:
    return _amount(run.phases[-1], key) if run.phases else None


def _phase_words(phase: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value:g}" for key in LOADS if (value := _amount(phase, key)))


def phases_in_words(phases: list[dict[str, Any]]) -> str:
    if len(phases) > 1:
        first = ", then ".join(_phase_words(phase) or "a trace" for phase in phases[:MOST_PHASES])
        return first + (f", then {more:,} more" if (more := len(phases[MOST_PHASES:])) else "")
    return _phase_words(phases[0]) if phases else ""


def load_words(run: Run) -> str:
    words = phases_in_words(run.phases)
    if run.source and not words:
        return str(run.phases[-1].get("type", ""))[:40] if run.phases else "load not known"
    return words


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
        if is_secret(name.rpartition(".")[2], text):
            text = REDACTED
        elif not text.isalnum() or len(text) >= 16:  # masking is slow, and a short word needs none
            text = mask(text)[:LONGEST]
        yield name[:LONGEST], text
    else:
        yield name[:LONGEST], str(value).lower().removesuffix(".0")


def tool_of(run: Run) -> str:
    if run.source:
        return run.source.title[:80]
    name = "prony" if "prony_version" in run.summary else "aiperf"
    return f"{name} {str(run.summary.get(f'{name}_version', ''))[:40]}".strip()


def flat_settings(config: dict[str, Any]) -> dict[str, str]:
    """Under dotted names, with secrets masked."""
    return dict(islice(_flat(config, "", 0), MOST_SETTINGS))


def seed_of(run: Run) -> str:
    dataset: dict[str, Any] = next(iter(run.config.get("datasets", [])), {})
    return str(dataset.get("random_seed", ""))[:LONGEST].removesuffix("None")


def given_seed(run: Run) -> str:
    """Empty if it was drawn. AIPerf's results and older ones tell only by their command."""
    info = run.summary.get("run_info")
    in_command = isinstance(info, dict) and "--random-seed" in str(info.get("cli_command"))
    in_config = any(dataset.get("random_seed_given") for dataset in run.config.get("datasets", []))
    return seed_of(run) if in_command or in_config else ""


def settings_of(run: Run) -> dict[str, str]:
    seed = {"datasets.random_seed": given} if (given := given_seed(run)) else {}
    return {"tool": tool_of(run)} | flat_settings(run.config) | seed


def with_warm_up_apart(settings: dict[str, str]) -> dict[str, str]:
    """So that adding a warm-up does not renumber the measured phases."""
    if settings.get("phases.0.kind") != "warmup":
        return settings
    renamed = {}
    for name, value in settings.items():
        if numbered := re.fullmatch(r"phases\.(\d+)\.(.*)", name):
            number, key = int(numbered[1]), numbered[2]
            place = f"phases.{number - 1}" if "phases.2.kind" in settings else "phases"
            name = f"{place if number else 'warmup'}.{key}"
        if name not in (*NOT_SETTINGS, "warmup.name", "warmup.kind"):
            renamed[name] = value
    return renamed


def differing_settings(settings: list[dict[str, str]]) -> dict[str, list[str]]:
    """Each run's value, by the setting's name. It is empty for a run that lacks the setting."""
    settings = list(map(with_warm_up_apart, settings))
    every = {name: [each.get(name, "") for each in settings] for own in settings for name in own}
    return {name: values for name, values in every.items() if len(set(values)) > 1}
