"""Which runs are compared with which, and what a sweep or a set of repeats lacks."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from prony_analysis.runs import Points, find_runs, point_label, read_json
from prony_analysis.search import HISTORY_FILE
from prony_analysis.sides import Side
from prony_analysis.sweeps import SeriesState
from prony_analysis.targets import Metric
from prony_common.errors import PronyError
from prony_common.files import SERIES_FILE

MOST_NAMED = 8


class Pairing(NamedTuple):
    pairs: list[tuple[Side, Side]]
    missing: list[str]
    """Each is a clause, such as "after lacks concurrency_8"."""


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _lacks(path: Path, names: list[str]) -> str:
    return f"{path} lacks {some_of(names)}"


def read_state(path: Path) -> SeriesState | None:
    return read_json(path / SERIES_FILE, SeriesState) if (path / SERIES_FILE).is_file() else None


def lost_folders(path: Path, state: SeriesState, points: Points) -> list[str]:
    """The runs that ended, by the folder's own state, and are not among the `points`."""
    folders = {run.folder for runs in points.values() for run in runs}
    return [name for name in state.done if path / name not in folders]


def _labelled(path: Path, points: Points) -> Points:
    """A sweep that has only one point left reads as a single run. Its folder still names the point."""
    if "" not in points or not path.is_dir():
        return points
    return {point_label(points[""][0].folder.relative_to(path).parts): points[""]}


def lost_runs(path: Path, points: Points, named: set[str]) -> Iterator[str]:
    """What the folder's own state says it should hold, apart from the points that are `named` already."""
    if not (state := read_state(path)):
        return
    labels = {point_label(run.folder.relative_to(path).parts) for runs in points.values() for run in runs}
    lost = [label for label in state.points if label and label not in labels]
    lost += [name for name in lost_folders(path, state, points) if point_label(Path(name).parts) not in lost]
    if lost := [name for name in lost if point_label(Path(name).parts) not in named]:
        yield _lacks(path, lost)
    if not state.finished and not (path / HISTORY_FILE).exists():  # a search writes that when it ends
        yield f"{path} did not finish"


def pair_up(paths: list[Path], extra: list[Metric]) -> Pairing:
    """The first with each of the others; sweeps go point by point."""
    found = [find_runs(path) for path in paths]
    if any("" not in points for points in found):
        found = [_labelled(path, points) for path, points in zip(paths, found, strict=True)]
    sides = [
        {point: Side(f"{path}/{point}".rstrip("/"), runs, extra) for point, runs in points.items()}
        for path, points in zip(paths, found, strict=True)
    ]
    base = sides[0]
    pairing = Pairing([], [])
    for path, new in zip(paths[1:], sides[1:], strict=True):
        if not (shared := [point for point in base if point in new]):
            held = next(side.label for each in (base, new) for point, side in each.items() if point)
            raise PronyError(
                f"{paths[0]} and {path} have no point of a sweep in common.", f"Give single runs, such as {held}"
            )
        pairing.pairs.extend((base[point], new[point]) for point in shared)
        for lacking, other in ((path, base), (paths[0], new)):
            if lone := [point for point in other if point not in shared]:
                pairing.missing.append(_lacks(lacking, lone))
    labels = {point for points in found for point in points if point}
    for path, points in zip(paths, found, strict=True):
        pairing.missing.extend(lost_runs(path, points, labels - set(points)))
    return pairing._replace(missing=list(dict.fromkeys(pairing.missing)))
