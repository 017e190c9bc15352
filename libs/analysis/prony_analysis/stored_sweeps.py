"""A sweep or a search, worked out again from its stored runs."""

import re
from pathlib import Path
from typing import NamedTuple

from prony_analysis import charts, sweeps
from prony_analysis.runs import Run, read_json
from prony_analysis.search import HISTORY_FILE, Search
from prony_analysis.settings import LOADS, load_of


class StoredSweep(NamedTuple):
    sweep: sweeps.Sweep
    search: Search | None
    charts: list[charts.Chart]

    @property
    def answer(self) -> str:
        return self.search.sentence if self.search else self.sweep.answer


def read_sweep(path: Path, found: dict[str, list[Run]]) -> StoredSweep:
    """The load comes from each run's config, and whatever else was swept from its folder's name."""
    loads = {key: [load_of(runs[0], key) for runs in found.values()] for key in LOADS}
    load = next((key for key, values in loads.items() if all(values) and len(set(values)) > 1), None)
    history = path / HISTORY_FILE
    if search := read_json(history, Search) if history.exists() and not history.is_symlink() else None:
        tried = {Path(trial.folder).name for trial in search.trials if trial.load}
        found = {label: runs for label, runs in found.items() if runs[0].folder.name in tried}
        load = search.over
    of_the_load = re.compile(rf"(request.|user_|num.)?{re.escape(str(load))}_[\d.]+$|search_iter")
    points = []
    for label, runs in found.items():
        own = [part for part in label.split("__") if not of_the_load.match(part)]
        named = bool(load) and len(own) < len(label.split("__"))
        rest = {"": " ".join(own)} if any(own) and (named or not load) else {}
        parameters = rest | ({load: load_of(runs[0], load) or 0} if load else {})
        points.append(sweeps.point_of(label, parameters, {str(run.folder): run.summary for run in runs}, []))
    sweep = sweeps.conclude(str(path), points, load)
    curves = sweeps.curves_of(points, load)
    if not points[1:]:
        return StoredSweep(sweep, search, [])
    knees = [] if search else sweep.knees
    across = load if curves else None
    return StoredSweep(sweep, search, charts.sweep_curves(curves or [points], across, knees, sweep.pareto_front))
