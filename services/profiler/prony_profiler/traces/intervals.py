"""Sets of moments, in whole nanoseconds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


class Intervals(NamedTuple):
    """In order, and apart from each other."""

    starts: Ints
    ends: Ints

    @property
    def length(self) -> int:
        return int((self.ends - self.starts).sum())

    def within(self, starts: Ints, ends: Ints) -> Ints:
        """How much of the set lies between each start and its end."""
        if not len(self.starts):
            return np.zeros(len(starts), np.int64)
        totals = np.cumsum(self.ends - self.starts)

        def before(moments: Ints) -> Ints:
            last = np.searchsorted(self.starts, moments, "right") - 1
            return np.where(last < 0, 0, totals[last] - np.maximum(0, self.ends[last] - moments))

        return before(ends) - before(starts)


def openers(starts: Ints, reach: Ints) -> NDArray[np.bool_]:
    """Which intervals, in order of their starts, begin after all before them have ended."""
    opens = np.ones(len(starts), bool)
    opens[1:] = starts[1:] > reach[:-1]
    return opens


def union(starts: Ints, ends: Ints) -> Intervals:
    """`starts` must be in order."""
    reach = np.maximum.accumulate(ends)
    opens = openers(starts, reach)
    return Intervals(starts[opens], reach[np.roll(opens, -1)])
