"""Finds and reads stored runs: Prony's, AIPerf's and imported ones."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, defstruct

from prony_analysis.sources import Source, source_of
from prony_analysis.targets import Metric
from prony_analysis.timeline import TIMELINE_FORMAT, Timeline
from prony_common.catalogue import METRICS
from prony_common.errors import PronyError
from prony_common.files import PHASES, SUMMARY_FORMAT, FileNames, file_names
from prony_common.outcomes import Outcome

T = TypeVar("T")
Summary = dict[str, Any]

MAX_SUMMARY_BYTES = 64 << 20
MAX_TIMELINE_BYTES = 1 << 30
MAX_DEPTH = 4
MAX_FOLDERS = 100_000
STANDARD_SUMMARY = file_names().summary
GIVE_A_RUN = "Give the folder that holds profile_export_aiperf.json. Another tool's result needs prony import first."
NOT_RUNS = ("earlier", "logs", PHASES)
NOT_SUMMARIES = re.compile(
    r"^\.|^inputs\.json$|server_metrics|_(timeslices|timeline|aggregate|sweep|state|history)\.json$"
)
REPEAT_FOLDER = re.compile(r"profile_runs|(run|trial)_\d+")
Statistics = dict[str, Annotated[float, Meta(ge=-1e18, le=1e18)] | str | None]


class _Failure(Struct):
    type: str | None = None
    message: str = ""
    code: int | None = None


class _ErrorGroup(Struct):
    error_details: _Failure
    count: int


class _Identified(Struct):
    benchmark_id: Any = None


class _Config(Struct):
    models: dict[str, Any] = {}
    endpoint: dict[str, Any] = {}
    datasets: list[dict[str, Any]] = []
    phases: list[dict[str, Any]] = []


# Checked once, so that readers can trust the shapes. Any other key is kept as it is.
_Shape = defstruct(
    "Shape",
    [
        *((tag, Statistics | None, None) for tag in METRICS),
        ("prony_format_version", int, 0),
        ("outcome", Outcome | None, None),
        ("source", Source | None, None),
        ("verdict", str, ""),
        ("verdict_reasons", list[str], []),
        ("warnings", list[str], []),
        ("ledger", dict[str, int], {}),
        ("client", dict[str, Any], {}),
        ("by_url", list[dict[str, Statistics | str]], []),
        ("error_summary", list[_ErrorGroup] | None, None),
        ("input_config", _Config | None, None),
    ],
)


def read_json(path: Path, kind: type[T], limit: int = MAX_SUMMARY_BYTES) -> T:
    try:
        if path.stat().st_size > limit:
            raise PronyError(f"{path} is over {limit >> 20:,} MiB.", "Is it a result file?")
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=kind)
    except OSError as error:
        raise PronyError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise PronyError(
            f"{path} is damaged, or is not a result file: {error}.", "Use the file as it was written."
        ) from None


def newer_prony(path: Path) -> PronyError:
    return PronyError(f"{path} is from a newer Prony.", "Read it with that version.")


def config_of(summary: Summary) -> dict[str, Any]:
    return summary.get("input_config") or {}


def measured_phases(summary: Summary) -> list[dict[str, Any]]:
    """Their settings."""
    phases = config_of(summary).get("phases") or []
    return [phase for phase in phases if phase.get("kind", phase.get("name")) != "warmup"]


def imported_warnings(summary: Summary) -> list[str]:
    """Another tool's figures have no verdict, so these must stand wherever they are shown."""
    return list(summary.get("warnings", [])) if summary.get("source") else []


def models_in(config: dict[str, Any]) -> list[str]:
    items = config.get("models", {}).get("items")
    return [str(item.get("name")) for item in items if isinstance(item, dict)] if isinstance(items, list) else []


@dataclass
class Run:
    folder: Path
    summary: Summary
    names: FileNames

    @cached_property
    def timeline(self) -> Timeline:
        if not (path := self.folder / self.names.timeline).exists():
            return Timeline()
        try:
            timeline = read_json(path, Timeline, MAX_TIMELINE_BYTES)
        except PronyError as error:
            fix = "Restore that file, or move it away to go on without the servers' and GPUs' readings."
            raise PronyError(error.cause, fix) from None
        if timeline.format_version > TIMELINE_FORMAT:
            raise newer_prony(path)
        return timeline

    @cached_property
    def source(self) -> Source | None:
        """None unless it was imported."""
        return source_of(self.summary)

    @property
    def records_path(self) -> Path:
        return self.folder / self.names.records

    @property
    def config(self) -> dict[str, Any]:
        return config_of(self.summary)

    @property
    def phases(self) -> list[dict[str, Any]]:
        return measured_phases(self.summary)

    @property
    def models(self) -> list[str]:
        return models_in(self.config)

    @property
    def closed_loop(self) -> bool:
        return [phase.get("type") for phase in self.phases] == ["concurrency"]

    def figure(self, tag: str, statistic: str = "avg") -> float:
        """0 if it was not measured."""
        return Metric(tag, statistic).of(self.summary) or 0


def _is_summary(document: object) -> bool:
    return isinstance(document, dict) and not {"request_count", "error_summary"}.isdisjoint(document)


def load_run(path: Path) -> Run:
    """From a summary file."""
    summary = read_json(path, Summary)
    if summary.get("predicted"):
        raise PronyError(f"{path} is a prediction, not a measurement.", "Give the folder of a run that was measured.")
    if not _is_summary(summary):
        raise PronyError(f"{path} is not a run's summary.", GIVE_A_RUN)
    if isinstance(version := summary.get("prony_format_version"), int) and version > SUMMARY_FORMAT:
        raise newer_prony(path)
    try:
        msgspec.convert(summary, _Shape)
    except msgspec.ValidationError as error:
        raise PronyError(f"{path} is damaged: {error}.", "Use the file as it was written.") from None
    return Run(path.parent, summary, file_names(None if path.name == STANDARD_SUMMARY else path.stem))


def where_it_is_now(run: Run) -> Run:
    """A later run in the same folder moves this one to `earlier/`, there or in the folder of its sweep."""

    def places() -> Iterator[Path]:
        yield run.folder
        for top in (run.folder, *run.folder.parents[:MAX_DEPTH]):
            yield from (aside / run.folder.relative_to(top) for aside in top.glob("earlier/*"))

    own = run.summary.get("benchmark_id")
    for folder in places():
        path = folder / run.names.summary
        if path.exists() and read_json(path, _Identified).benchmark_id == own:
            return run if folder == run.folder else Run(folder, run.summary, run.names)
    raise PronyError(f"The files of this run are no longer in {run.folder}.", "Load it again from where they are.")


def summaries_in(files: list[str]) -> list[str]:
    """Among a folder's files. Under a prefix of the user's, a summary is known by the table beside it."""
    if STANDARD_SUMMARY in files:
        return [STANDARD_SUMMARY]
    tables = {name.removesuffix(".csv") for name in files if name.endswith(".csv")}
    return [name for name in files if name.endswith(".json") and name[:-5] in tables and not NOT_SUMMARIES.search(name)]


def _natural(text: str) -> list[object]:
    return [float(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+(?:\.[0-9]+)?)", text))]


def point_label(folders: Iterable[str]) -> str:
    """Repeats share it."""
    return "/".join(part for part in folders if not REPEAT_FOLDER.fullmatch(part))


Points = dict[str, list[Run]]
"""The repeats of each point, by its label."""


def in_natural_order(points: dict[str, T]) -> dict[str, T]:
    return {label: points[label] for label in sorted(points, key=_natural)}


def find_runs(path: Path) -> Points:
    """The runs at or below a path, with repeats together. The key names a point of a sweep, and is otherwise empty."""
    if not path.exists():
        raise PronyError(f"There is nothing at {path}.", "Give a run's artifact folder.")
    if not path.is_dir():
        beside = find_runs(path.parent) if path.suffix in (".jsonl", ".csv") else {}
        return beside if len(beside) == 1 else {"": [load_run(path)]}
    points: Points = defaultdict(list)
    for count, (parent, folders, files) in enumerate(os.walk(path)):
        parts = Path(parent).relative_to(path).parts
        if count == MAX_FOLDERS:
            raise PronyError(f"{path} has over {MAX_FOLDERS:,} folders.", "Give a run's artifact folder.")
        summaries = [Path(parent, name) for name in summaries_in(sorted(files))]
        deeper = not summaries and len(parts) < MAX_DEPTH
        folders[:] = sorted(name for name in folders if deeper and name not in NOT_RUNS and name[0] != ".")
        for summary in summaries:
            label = point_label([*parts, summary.stem] if len(summaries) > 1 else parts)
            points[label].append(load_run(summary))
    if not points:
        unfinished = (path / ".run" / "run.json").exists()
        fix = f"If it was cut off: prony recover {shlex.quote(str(path))}" if unfinished else GIVE_A_RUN
        raise PronyError(f"{path} holds no results.", fix)
    if len(points) == 1:
        return {"": next(iter(points.values()))}
    return in_natural_order(points)


def only_run(path: Path) -> Run:
    first, *others = (run for runs in find_runs(path).values() for run in runs)
    if others:
        raise PronyError(f"{path} holds {1 + len(others)} runs.", f"Give one of them, such as {others[-1].folder}")
    return first
