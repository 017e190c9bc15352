"""The report's comparisons of each further folder with the first."""

from collections.abc import Iterator

from prony._output.report.given import Given, Points
from prony._output.report.templates import Section, fill
from prony_analysis import charts
from prony_analysis.compare import Side, compare_pair, table_of

MOST_DETAILED = 60
CONFIDENCE = 0.95


def _comparisons(given: dict[str, Points]) -> Iterator[Section]:
    sides = [
        {point: Side(f"{name}/{point}".rstrip("/"), runs, []) for point, runs in points.items()}
        for name, points in given.items()
    ]
    pairs = [
        (sides[0][point], side)
        for new in sides[1:]
        for point, side in new.items()
        if point in sides[0] and "search_iter" not in point
    ]
    for base, new in pairs[:MOST_DETAILED]:
        pair = compare_pair(base, new, [], CONFIDENCE)
        yield {"pair": pair, "rows": table_of(pair), "chart": charts.changes(pair)}


def _unpaired(given: dict[str, Points]) -> list[str]:
    """The points of one sweep that another lacks. A search's trials are never compared."""
    sweeps = {name: points for name, points in given.items() if len(points) > 1 and "search_iter" not in min(points)}
    every = dict.fromkeys(point for points in sweeps.values() for point in points)
    lacking = {name: [point for point in every if point not in points] for name, points in sweeps.items()}
    return [f"{name} lacks {', '.join(points)}." for name, points in lacking.items() if points]


def html(given: Given) -> str:
    return fill("comparisons.html", comparisons=list(_comparisons(given.folders)), unpaired=_unpaired(given.folders))
