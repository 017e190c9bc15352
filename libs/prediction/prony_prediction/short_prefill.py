"""Finds whether a short prompt takes longer than one just past some length.

A kernel that works in tiles may leave less than a tile to a slower one. llama.cpp's attention on a CPU does so below 64
tokens. The length cannot be moved in small steps like a cost, so it is taken from requests that had the server alone.
"""

from typing import NamedTuple

import numpy as np

from prony_analysis.timeline import Floats
from prony_prediction.least_squares import non_negative
from prony_prediction.observations import Observation

TILES = (16, 32, 64, 128, 256)
FEWEST_ON_A_SIDE = 6
EVIDENCE = 12
"""Twice the logarithm of the likelihood ratio."""
SMALLEST_DROP = 0.15


class ShortPrefill(NamedTuple):
    ms_per_token: float = 0
    below_tokens: float = 0


def _fitted(columns: list[Floats], ttft_ms: Floats) -> tuple[Floats, float]:
    """The costs, and the sum of the squared relative errors."""
    matrix = np.column_stack(columns) / ttft_ms[:, None]
    costs = non_negative(matrix, np.ones(len(ttft_ms)))
    return costs, float(((matrix @ costs - 1) ** 2).sum()) + 1e-9


def short_prefill_of(tokens: Floats, ttft_ms: Floats) -> ShortPrefill:
    tiles = [tile for tile in TILES if min((tokens < tile).sum(), (tokens >= tile).sum()) >= FEWEST_ON_A_SIDE]
    if not tiles:
        return ShortPrefill()
    smooth = [np.ones(len(tokens)), tokens, tokens**2]
    fits = {tile: _fitted([*smooth, tokens * (tokens < tile)], ttft_ms) for tile in tiles}
    tile = min(tiles, key=lambda each: fits[each][1])
    (fixed, per_token, per_square, extra), error = fits[tile]
    is_likely = len(tokens) * np.log(_fitted(smooth, ttft_ms)[1] / error) > EVIDENCE
    is_large = extra * tile > SMALLEST_DROP * (fixed + per_token * tile + per_square * tile**2)
    return ShortPrefill(float(extra), tile) if is_likely and is_large else ShortPrefill()


def find_short_prefill(observed: list[Observation]) -> ShortPrefill:
    alone = [each.alone for each in observed if each.alone]
    if not alone:
        return ShortPrefill()
    return short_prefill_of(*(np.concatenate(each) for each in zip(*alone, strict=True)))
