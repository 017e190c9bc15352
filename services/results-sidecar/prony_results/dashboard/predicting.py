"""What the dashboard works out for a prediction, in a process of its own. Only that process loads the simulator."""

from pathlib import Path
from typing import NamedTuple

from prony_analysis.runs import in_natural_order
from prony_prediction.curve_types import Curve, CurveWorkload, PredictedPoint, UndrawnRun
from prony_prediction.server_model import ServerModel, load_model
from prony_results.dashboard.details import open_run
from prony_results.dashboard.jobs import Entry


class ModelAndRuns(NamedTuple):
    model: ServerModel
    workloads: list[CurveWorkload]
    undrawn: list[UndrawnRun]


def model_and_runs(file: Path | None, folder: Path | None, children: list[Entry]) -> ModelAndRuns:
    """With no `file`, the model is fitted to the children, which are the runs in `folder`."""
    from prony_prediction.curve_workloads import Named, curve_workloads
    from prony_prediction.fitting import fit

    named = {}
    for child in children:
        run = open_run(child)
        below = run.folder.relative_to(folder or run.folder)
        named[str(below / child.summary_name)] = Named(child.job.id, child.job.name, run)
    # In the order of prony fit, so that it gives the same model.
    runs = list(in_natural_order(named).values())
    model = load_model(file) if file else fit([each.run for each in runs])
    return ModelAndRuns(model, *curve_workloads(model, runs, were_fitted=not file or file.parent == folder))


def whole_curve(model: ServerModel, workload: CurveWorkload, replicas: int) -> Curve:
    from prony_prediction.curves import curve

    return curve(model, workload, replicas)


def one_point(model: ServerModel, workload: CurveWorkload, replicas: int, load: float) -> PredictedPoint:
    from prony_prediction.curves import predicted_point

    return predicted_point(model, workload, replicas, load)
