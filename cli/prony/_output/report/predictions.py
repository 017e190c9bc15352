"""The report's section for each model of a server: its predicted curves, beside the measured runs.

A file has no server to ask, so every load and number of replicas that its controls offer is predicted beforehand.
"""

import shlex
from pathlib import Path

import msgspec

from prony._output.notes import note
from prony._output.report.given import Given
from prony._output.report.templates import Section, fill
from prony_analysis.targets import counted
from prony_common.errors import PronyError, printable
from prony_prediction.curve_types import MOST_REPLICAS, CurveWorkload
from prony_prediction.design import MODEL_FILE
from prony_prediction.server_model import ServerModel, load_model

MOST_MODELS = 2
MOST_WORKLOADS = 2
REPLICA_FACTORS = (1, 2, 4)
BY_DASHBOARD = "prony serve draws them all."


def _chosen(workloads: list[CurveWorkload]) -> list[CurveWorkload]:
    """The first of each kind of load, and then the next ones."""
    firsts = {each.over: each for each in reversed(workloads)}.values()
    return sorted(workloads, key=lambda each: each not in firsts)[:MOST_WORKLOADS]


def _replica_counts(workload: CurveWorkload) -> list[int]:
    measured = (run.replicas for run in workload.runs)
    wanted = dict.fromkeys([workload.replicas, *measured, *(workload.replicas * each for each in REPLICA_FACTORS)])
    counts = [each for each in wanted if each <= MOST_REPLICAS or each == workload.replicas]
    return sorted(counts[: len(REPLICA_FACTORS)])


def _section(name: str, model: ServerModel, given: Given) -> Section:
    """A folder's own model is drawn with that folder's runs. A file's is drawn with all."""
    from prony_prediction.curve_workloads import Named, curve_workloads
    from prony_prediction.curves import curve

    own = {id(run) for runs in given.folders.get(name, {}).values() for run in runs}
    runs = [Named(title, printable(title), run) for title, run in given.runs.items() if not own or id(run) in own]
    workloads, undrawn = curve_workloads(model, runs, were_fitted=bool(own))
    chosen = _chosen(workloads)
    note(f"Predicting the curves of {printable(name)}. That takes up to half a minute.")
    grid = {
        "commands": [f"prony predict {printable(shlex.quote(name))}"],
        "workloads": chosen,
        "curves": [[curve(model, each, replicas) for replicas in _replica_counts(each)] for each in chosen],
        "undrawn": undrawn,
    }
    others = len(workloads) - len(chosen)
    more = f"The runs have {counted(others, 'more workload')}. {BY_DASHBOARD}" if others else ""
    return {"name": name, "grid": msgspec.to_builtins(grid), "note": more}


def html(given: Given) -> str:
    """A folder's model that cannot be used does not keep its runs from being reported."""
    with_models = [name for name in given.folders if Path(name, MODEL_FILE).is_file()]
    names = [*given.models, *with_models]
    sections = []
    for name in names[:MOST_MODELS]:
        try:
            sections.append(_section(name, given.models.get(name) or load_model(Path(name, MODEL_FILE)), given))
        except PronyError as error:
            sections.append({"name": name, "problem": str(error)})
    too_many = f"A report draws the curves of {MOST_MODELS} models. {BY_DASHBOARD}"
    sections += [{"name": name, "problem": too_many} for name in names[MOST_MODELS:]]
    return fill("predictions.html", sections=sections)
