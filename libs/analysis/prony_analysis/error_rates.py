"""The noise in an error rate. It is a count, so it needs no records, and it has an interval even at zero."""

import math

import numpy as np

from prony_analysis import intervals
from prony_analysis.intervals import FEWEST_VALUES, Estimate
from prony_analysis.sides import Side
from prony_analysis.targets import ERRORS

# However errors cluster, a run tells as much as this many independent requests. So an outage is never just noise.
FEWEST_INDEPENDENT = 10
# A server that had no errors, and now fails this share of the requests, is missed only this often.
BROKEN_SHARE = 0.25
MISS_CHANCE = 0.01
# Beyond this many requests, the interval alone finds it.
SHORT_RUN = 100


def _independent_count(side: Side) -> float:
    """Errors that come in bursts tell less than scattered ones."""
    share = side.mean(ERRORS) / 100
    variance = 0.0
    if side.is_repeated:
        variance = float(np.var(side.values(ERRORS) / 100)) / (len(side.runs) - 1)
    elif side.requests and len(side.requests) >= FEWEST_VALUES and 0 < share < 1:
        variance = intervals.standard_error(side.requests.ok.astype(np.float64))[0] ** 2
    count = share * (1 - share) / variance if variance else math.inf
    return min(side.count, max(FEWEST_INDEPENDENT, count))


def error_rate(side: Side, confidence: float) -> Estimate | None:
    """In percent."""
    share = side.mean(ERRORS) / 100
    if side.count <= 0 or not 0 <= share <= 1:
        return None
    return Estimate(*(100 * each for each in intervals.share_of(share, _independent_count(side), confidence)))


def errors_began(base: Side, new: Side) -> bool:
    """Whether the base had none, and the new run has as many as a broken server may show.

    In ten requests that is one error, which no test of significance would notice.
    """
    if base.mean(ERRORS) != 0 or not new.mean(ERRORS) > 0:
        return False
    count = min(new.count, SHORT_RUN)
    errors = round(count * new.mean(ERRORS) / 100)
    chance = sum(math.comb(count, k) * BROKEN_SHARE**k * (1 - BROKEN_SHARE) ** (count - k) for k in range(errors + 1))
    return errors > 0 and chance > MISS_CHANCE
