"""Student's t distribution, for degrees of freedom that need not be whole.

For v degrees of freedom, the probability that |T| is below t is the regularised incomplete beta function
I(t² / (v + t²); 1/2, v/2). A power series gives that function, and bisection inverts it.
"""

import math
from functools import lru_cache

PRECISION = 1e-14


def _incomplete_beta(x: float, a: float, b: float) -> float:
    """I(x; a, b). Use it for x up to 1/2: nearer to 1, the series converges slowly."""
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    term = math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / a
    total = term
    index = 0
    while term > PRECISION * total:
        term *= x * (a + b + index) / (a + 1 + index)
        total += term
        index += 1
    return total


def _covers(t: float, confidence: float, freedom: float) -> bool:
    """Whether the range from -t to t holds at least `confidence` of the distribution."""
    square = t * t
    if square <= freedom:
        return _incomplete_beta(square / (freedom + square), 0.5, freedom / 2) >= confidence
    return _incomplete_beta(freedom / (freedom + square), freedom / 2, 0.5) <= 1 - confidence


@lru_cache(maxsize=1024)
def critical(confidence: float, freedom: float) -> float:
    """The number of standard errors on each side of a two-sided interval. NaN if there is no such interval."""
    if not (0 <= confidence <= 1 and 0 < freedom < math.inf):
        return math.nan
    if confidence < PRECISION:
        return 0.0
    if confidence > 1 - PRECISION:
        return math.inf
    low = 0.0
    high = 1.0
    while not _covers(high, confidence, freedom):
        low = high
        high *= 2
    while high - low > PRECISION * high:
        middle = (low + high) / 2
        if _covers(middle, confidence, freedom):
            high = middle
        else:
            low = middle
    return high
