"""The routes for predictions: saved models, and a model's curves beside a job's measured runs."""

import shlex
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from fastapi import Depends, HTTPException, Query
from msgspec import Struct
from pydantic import BaseModel, Field

from prony_common.errors import PronyError, printable
from prony_common.live import ACTIVE
from prony_prediction.curve_types import MOST_REPLICAS, Curve, CurveWorkload, PredictedPoint, UndrawnRun
from prony_prediction.design import MODEL_FILE
from prony_results.dashboard.details import MAX_TIMELINE_BYTES
from prony_results.dashboard.index import VISIBLE
from prony_results.dashboard.jobs import Entry, Job
from prony_results.dashboard.listing import Limit, Offset, Page
from prony_results.dashboard.predicting import ModelAndRuns, model_and_runs, one_point, whole_curve
from prony_results.dashboard.routing import Routes
from prony_results.dashboard.shelf import Shelf
from prony_results.dashboard.slow_work import BY_COMMAND, SlowWork

MOST_RUNS = 200
MOST_RECORD_BYTES = 512 << 20


class ListedModel(Struct):
    """`name` is its path in the served folder. `job` is the fit, sweep or search in whose folder it lies."""

    name: str
    job: Job | None


class CurveQuery(BaseModel):
    job: str = Field("", max_length=100, description="The id of the sweep, search or fit whose runs are drawn.")
    model: str = Field("", max_length=4096, description="A name from /models. Default: the one in the job's folder.")
    fit: bool = Field(False, description="Fit a model to the job's runs, if there is none.")
    workload: int = Field(0, ge=0, description="A place in `workloads`.")
    replicas: int | None = Field(None, ge=1, le=MOST_REPLICAS, description="Default: as the runs had.")


class PointQuery(CurveQuery):
    load: float = Field(ge=0.0001, le=1_000_000, description="The rate or the concurrency.")


class Predictions(Struct, kw_only=True):
    """Nothing here is measured, but for the runs. While it is `working`, ask again. One that is `unfitted` needs `fit`
    or a `model`, and one that is `refused` has a `reason`. `commands` give a point, with its flags after the last."""

    predicted: bool = True
    state: Literal["unfitted", "working", "refused", "ready"] = "working"
    reason: str = ""
    job: Job | None = None
    commands: list[str] = []
    workloads: list[CurveWorkload] = []
    undrawn: list[UndrawnRun] = []
    most_replicas: int = MOST_REPLICAS
    curve: Curve | None = None
    point: PredictedPoint | None = None


class Chosen(NamedTuple):
    """`key` changes when the model or the runs do."""

    key: Hashable
    read: ModelAndRuns
    workload: CurveWorkload
    replicas: int


def _own_model(entry: Entry | None) -> Path | None:
    file = entry.folder / MODEL_FILE if entry and entry.folder else None
    return file if file and file.is_file() and not file.is_symlink() else None


def _refuse_unless_finished(entry: Entry, runs: list[Entry]) -> None:
    if entry.job.phase in ACTIVE:
        raise PronyError("This job is still running.", "Open its predictions when it has ended.")
    if not runs:
        raise PronyError("This job has no runs to draw.", "Choose a sweep or a search.")
    if len(runs) > MOST_RUNS:
        raise PronyError(f"This job has {len(runs):,} runs, and the dashboard takes {MOST_RUNS}.", BY_COMMAND)


def _refuse_large(runs: list[Entry], kind: str, most_bytes: int) -> None:
    size = 0
    for run in runs:
        path = Path(run.folder or "", getattr(run.names, kind))
        size += path.stat().st_size if path.is_file() else 0
    if size > most_bytes:
        cause = f"The runs' {kind} files have {size >> 20:,} MiB, and the dashboard takes {most_bytes >> 20}."
        raise PronyError(cause, BY_COMMAND)


class Predictor:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._work = SlowWork(shelf.readers)

    def _saved(self, name: str, scope: str) -> Path:
        if not (file := self._shelf.index.saved_models(scope).get(name)):
            raise HTTPException(404, "There is no such model. It may have been removed.")
        return file

    def _commands(self, file: Path | None, entry: Entry | None) -> list[str]:
        """In a cluster, the folder is that of a download."""
        in_cluster = bool(entry and entry.job.namespace)
        folder = "FOLDER" if in_cluster else printable(shlex.quote(str(entry and entry.folder)))
        if not file:
            return [f"prony fit {folder} --save model.json", "prony predict model.json"]
        return [f"prony predict {folder if in_cluster else printable(shlex.quote(str(file)))}"]

    def _prepare(self, file: Path | None, entry: Entry | None, runs: list[Entry]) -> Callable[[], ModelAndRuns]:
        with self._shelf.reading(*([] if file else runs)):
            _refuse_large(runs, "timeline", MAX_TIMELINE_BYTES)
            if not file:
                _refuse_large(runs, "records", MOST_RECORD_BYTES)
        return partial(model_and_runs, file, entry.folder if entry else None, runs)

    def _chosen(self, asked: CurveQuery, scope: str, answer: Predictions) -> Chosen | None:
        """It fills in the answer as far as it gets."""
        entry = self._shelf.entry_of(asked.job, scope) if asked.job or not asked.model else None
        file = self._saved(asked.model, scope) if asked.model else _own_model(entry)
        runs = [each for each in self._shelf.index.children(entry.job) if each.summary_name] if entry else []
        answer.job = entry.job if entry else None
        answer.commands = self._commands(file, entry)
        if entry:
            _refuse_unless_finished(entry, runs)
        if not (file or asked.fit):
            answer.state = "unfitted"
            return None
        with self._shelf.reading():
            key = file, file and file.stat().st_ctime_ns, *((each.job.id, each.folder) for each in runs)
        if not (read := self._work.result(key, partial(self._prepare, file, entry, runs))):
            return None
        answer.workloads = read.workloads
        answer.undrawn = read.undrawn
        if asked.workload >= len(read.workloads):
            raise PronyError("The runs have no such workload.", "Choose one from the list.")
        workload = read.workloads[asked.workload]
        replicas = asked.replicas or workload.replicas
        if replicas > MOST_REPLICAS:
            raise PronyError(f"The dashboard simulates at most {MOST_REPLICAS} replicas.", BY_COMMAND)
        return Chosen((key, asked.workload, replicas), read, workload, replicas)

    @contextmanager
    def _answering(self) -> Iterator[Predictions]:
        answer = Predictions()
        try:
            yield answer
        except PronyError as error:
            answer.state = "refused"
            answer.reason = self._shelf.index.without_root(str(error))
        if answer.curve or answer.point:
            answer.state = "ready"

    def curve(self, asked: CurveQuery, scope: str) -> Predictions:
        with self._answering() as answer:
            if chosen := self._chosen(asked, scope, answer):
                work = partial(whole_curve, chosen.read.model, chosen.workload, chosen.replicas)
                answer.curve = self._work.result(chosen.key, lambda: work)
        return answer

    def point(self, asked: PointQuery, scope: str) -> Predictions:
        with self._answering() as answer:
            if chosen := self._chosen(asked, scope, answer):
                work = partial(one_point, chosen.read.model, chosen.workload, chosen.replicas, asked.load)
                answer.point = self._work.result((chosen.key, asked.load), lambda: work)
        return answer


def add_prediction_routes(route: Routes, shelf: Shelf) -> None:
    index = shelf.index
    predictor = Predictor(shelf)
    Scope = Annotated[str, Depends(shelf.scope_of)]

    def job_around(file: Path, scope: str) -> Job | None:
        own = f"kind IN ('sweep', 'search') AND folder = :folder AND {VISIBLE}"
        chosen = f"SELECT number FROM jobs JOIN details USING (number) WHERE {own}"
        return next(iter(index.jobs(chosen, {"folder": bytes(file.parent), "scope": scope})), None)

    @route("GET", "/models")
    def models(scope: Scope, limit: Limit = 50, offset: Offset = 0) -> Page[ListedModel]:
        """The files that prony fit saved."""
        saved = list(index.saved_models(scope).items())
        items = [ListedModel(name, job_around(file, scope)) for name, file in saved[offset : offset + limit]]
        return Page(items, len(saved))

    @route("GET", "/predictions")
    def predicted_curve(scope: Scope, asked: Annotated[CurveQuery, Query()]) -> Predictions:
        """One workload at a row of loads, beside the runs that were measured."""
        return predictor.curve(asked, scope)

    @route("GET", "/predictions/point")
    def predicted_point(scope: Scope, asked: Annotated[PointQuery, Query()]) -> Predictions:
        """One workload at any load."""
        return predictor.point(asked, scope)
