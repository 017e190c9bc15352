"""The report's comparisons: each further folder with the first, and a benchmark from a cluster with its baseline."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from prony._output.report.given import Given
from prony._output.report.templates import Section, fill
from prony_analysis import charts
from prony_analysis.baselines import CONFIDENCE, stored_comparison
from prony_analysis.compare import Comparison, Pair, compare_pairing, facts_of, table_of
from prony_analysis.pairing import pair_up
from prony_analysis.runs import Points
from prony_analysis.settings import differing_settings, settings_of
from prony_analysis.sides import Side
from prony_analysis.words import Rows
from prony_common.baselines import COMPARISON_FILE
from prony_common.errors import PronyError

MOST_DETAILED = 60


def _pair(pair: Pair, confidence: float) -> Section:
    return {"pair": pair, "rows": table_of(pair), "facts": facts_of(pair, confidence), "chart": charts.changes(pair)}


def _section(found: Comparison, place_of_all: str) -> Section:
    return {
        "answer": found.answer if found.comparisons[1:] or found.missing else "",
        "pairs": [_pair(pair, found.confidence) for pair in found.comparisons[:MOST_DETAILED]],
        "count": len(found.comparisons),
        "place_of_all": place_of_all,
    }


def _setting_rows(base: Side, new: Side) -> Rows:
    differing = differing_settings([settings_of(side.runs[0]) for side in (base, new)])
    rows = [[name, *(value or "not set" for value in values)] for name, values in differing.items()]
    return [["Setting", "base", "new"], *rows] if rows else []


def _is_search(points: Points) -> bool:
    return any("search_iter" in point for point in points)


def _why_not(first: str, other: str, given: Given) -> str:
    """Empty if they can be compared."""
    if _is_search(given.folders[first]) or _is_search(given.folders[other]):
        return f"{other} is not compared with {first}, because a search chooses its own loads."
    try:
        pair_up([Path(first), Path(other)], [])
    except PronyError as error:
        return f"Not compared: {error.cause}"
    return ""


def _with_the_first(names: list[str]) -> Section:
    pairing = pair_up(list(map(Path, names)), [])
    section = _section(compare_pairing(pairing, [], CONFIDENCE), shlex.join(["prony", "compare", *names]))
    for shown, (base, new) in zip(section["pairs"], pairing.pairs, strict=False):
        shown["settings"] = _setting_rows(base, new)
    return section


def _with_baselines(given: Given, notes: list[str]) -> Iterator[Section]:
    """As they were stored: the baseline may be gone by now."""
    for folder in map(Path, given.folders):
        try:
            if found := stored_comparison(folder):
                yield _section(found, str(folder / COMPARISON_FILE)) | {"title": f"{folder} against its baseline"}
        except PronyError as error:
            notes.append(f"The comparison with its baseline is not shown. {error.cause}")


def html(given: Given) -> str:
    first, *others = list(given.folders) or [""]
    reasons = {other: _why_not(first, other, given) for other in others}
    comparable = [other for other in others if not reasons[other]]
    notes = list(filter(None, reasons.values()))
    sections = list(_with_baselines(given, notes))
    if comparable:
        try:
            sections.append(_with_the_first([first, *comparable]))
        except PronyError as error:
            notes.append(f"Not compared: {error}")
    return fill("comparisons.html", sections=sections, notes=notes)
