"""Jobs side by side, as `prony compare` says it."""

from typing import NamedTuple

from msgspec import Struct

from prony_analysis import charts
from prony_analysis.compare import Pair, Side, compare_pairing, facts_of, table_of
from prony_analysis.pairing import Pairing, lost_runs
from prony_analysis.settings import differing_settings
from prony_analysis.words import Facts, Rows
from prony_common.live import ACTIVE
from prony_results.dashboard.details import open_run
from prony_results.dashboard.index import VISIBLE, Index
from prony_results.dashboard.jobs import Entry, Job
from prony_results.dashboard.measures import CONFIDENCE, set_as_job


class Unusable(Struct):
    """A job that was asked for, and is not in the comparison. `job` is null if it is not there."""

    id: str
    job: Job | None
    reason: str


class SideBySide(Struct):
    """Each of the `pairs` sets a job against the first, and has one of the `tables` and `facts` that the terminal
    prints. `settings` are those that differ, with each job's value. `ids` are those by which the jobs were asked for.

    `answer` is of all pairs, or says why there are none. `missing` says what a set of repeats lacks.
    """

    jobs: list[Job]
    confidence: float
    pairs: list[Pair] = []
    settings: dict[str, list[str]] = {}
    distributions: list[charts.Chart] = []
    ids: list[str] = []
    tables: list[Rows] = []
    facts: list[Facts] = []
    answer: str = ""
    missing: list[str] = []
    left_out: list[Unusable] = []


class Chosen(NamedTuple):
    """One side: a run, or a set of repeats. `whole` is a job that is nothing but those repeats."""

    id: str
    job: Job
    runs: list[Entry]
    whole: Entry | None = None


def choose(index: Index, id: str, scope: str) -> Chosen | Unusable:
    entry = index.find(id, scope)
    if entry and entry.job.phase in ACTIVE:
        return Unusable(id, entry.job, f"{entry.job.name} has not ended yet.")
    if entry and entry.summary_name:
        return Chosen(id, entry.job, [entry])
    own = f"repeats_of = :id AND repeats_of != '' AND kind = 'run' AND {VISIBLE}"
    given = {"id": entry.job.id if entry else id, "scope": scope}
    if repeats := index.entries(f"SELECT number FROM jobs WHERE {own} ORDER BY name", given):
        return Chosen(id, set_as_job(index, repeats), repeats, entry)
    if not entry:
        damage = index.damage_to(id, scope)
        reason = f"can no longer be read. {damage[0]}" if damage else "is not here. It may have been removed."
        return Unusable(id, None, f"The job {id[:40]} {reason}")
    if entry.job.kind == "run":
        return Unusable(id, entry.job, f"{entry.job.name} has no results.")
    fix = "Choose one of its runs, or compare it point by point with prony compare."
    return Unusable(id, entry.job, f"{entry.job.name} is a {entry.job.kind}. {fix}")


def _missing(chosen: Chosen, side: Side) -> list[str]:
    if not chosen.whole or not (folder := chosen.whole.folder):
        return []
    return [text.replace(str(folder), side.label) for text in lost_runs(folder, {"": side.runs}, set())]


def not_compared(chosen: list[Chosen], left_out: list[Unusable], why: str = "") -> SideBySide:
    ids = [each.id for each in chosen]
    return SideBySide([each.job for each in chosen], CONFIDENCE, ids=ids, answer=why, left_out=left_out)


def side_by_side(chosen: list[Chosen], left_out: list[Unusable]) -> SideBySide:
    found = not_compared(chosen, left_out)
    if len(chosen) < 2:
        return found
    names = [job.name for job in found.jobs]
    labels = [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
    sides = [Side(label, list(map(open_run, each.runs)), []) for label, each in zip(labels, chosen, strict=True)]
    missing = [text for each, side in zip(chosen, sides, strict=True) for text in _missing(each, side)]
    compared = compare_pairing(Pairing([(sides[0], side) for side in sides[1:]], missing), [], CONFIDENCE)
    found.pairs = compared.comparisons
    found.tables = [table_of(pair) for pair in found.pairs]
    found.facts = [facts_of(pair, CONFIDENCE) for pair in found.pairs]
    found.answer = compared.answer
    found.missing = compared.missing
    found.settings = differing_settings([each.runs[0].settings for each in chosen])
    drawn = {f"{side.label}, first repeat" if side.is_repeated else side.label: side.requests for side in sides}
    found.distributions = charts.distributions({label: requests for label, requests in drawn.items() if requests})
    return found
