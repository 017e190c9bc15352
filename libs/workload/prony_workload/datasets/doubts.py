"""Whether numbers that their format defines as ms are credible as ms. Times are given in ms from the first."""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

INSTANT_MS = 100  # few requests end sooner, so such a replay or pause is no schedule
FEW_ROWS = 3  # fewer are sent at much the same load in any unit
SUSTAINED_ROWS = 5  # fewer are a burst, and no rate
LONG_TRACE_ROWS = 100
HOUR_MS = 3_600_000
DAY_S = 86_400


def _are_multiples(steps: Numbers, of: int) -> bool:
    return not (steps % of).any()


def _are_round_ms(steps: Numbers) -> bool:
    """As people write ms. In seconds, they count in half minutes."""
    if _are_multiples(steps, 25):
        return True
    return _are_multiples(steps, 10) and not _are_multiples(steps, 30)


def _is_dense(times: Numbers) -> bool:
    span = times.max()
    gap = span / max(1, len(times) - 1)
    has_fractions = not _are_multiples(times, 1)
    return bool(gap < 1 or (span < 100_000 and gap < 20) or (span < 1000 and (has_fractions or gap < 100)))


def _is_a_flash(steps: Numbers, has_blocks: bool) -> bool:
    """A short trace that would be over at once. Tools that write block ids know the unit, so those need more."""
    span = steps.sum()
    if _are_round_ms(steps):
        return False
    if span < INSTANT_MS or (span < 1000 and not _are_multiples(steps, 1)):
        return True
    if _are_multiples(steps, 30):
        return bool(not has_blocks and steps.mean() < 1000 and not _are_multiples(steps, 50))
    if has_blocks:
        return bool(span < 1000 and steps.mean() < 20 and np.ptp(steps))
    return bool(span < 1000 and steps.mean() < 100)


def _is_too_fast(steps: Numbers, has_blocks: bool) -> bool:
    span = steps.sum()
    gap = steps.mean()
    if has_blocks and (len(steps) + 1 < LONG_TRACE_ROWS or not np.ptp(steps)):
        return False
    if not has_blocks and ((span < 1000 and gap < 10) or (span < 10_000 and gap < 1)):
        return True
    if _are_multiples(steps, 10):
        return False  # a clock that counts seconds does not stop only at the tens
    if gap < 100 and any(0 <= whole - span < 10 * gap for whole in (DAY_S, 7 * DAY_S)):
        return True
    if has_blocks:
        return bool(span < 10_000 and gap < 10)
    return bool(gap < 1 or (span < 100_000 and gap < 10) or (span < 10_000 and gap < 20))


def _is_too_slow(steps: Numbers) -> bool:
    """As µs or ns are."""
    return bool((steps > HOUR_MS).mean() > 0.5)


def times_are_hardly_ms(times: Numbers, has_blocks: bool, has_aiperfs_names: bool) -> bool:
    if not times.max():
        return False
    if _is_dense(times) and not has_blocks and not (has_aiperfs_names and _are_multiples(times, 1)):
        return True
    steps = np.diff(np.sort(times))
    if len(times) >= SUSTAINED_ROWS and _is_too_fast(steps, has_blocks):
        return True
    return len(times) >= FEW_ROWS and (_is_a_flash(steps, has_blocks) or _is_too_slow(steps))


def is_brief(times: Numbers, has_blocks: bool) -> bool:
    """Credible as ms, but a reader should know."""
    span = times.max()
    if not span or has_blocks:
        return bool(0 < span < INSTANT_MS)
    return bool(_is_dense(times) or span < 1000 or (span < 10_000 and not _are_round_ms(times)))


def short_pauses_are_hardly_ms(pauses: Numbers) -> bool:
    return not _are_multiples(pauses, 1) or (len(pauses) > 1 and not _are_round_ms(pauses))
