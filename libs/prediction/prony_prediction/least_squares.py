"""Least squares for costs: none is negative, a few wild figures do little harm, and a prior fills the data's gaps."""

from dataclasses import dataclass

import numpy as np

from prony_analysis.timeline import Floats

WILD = 2.0
"""A miss of this many tolerances has half the weight of a small one."""


def loss(misses: Floats) -> float:
    """Cauchy's, of misses in units of their tolerance. Small ones count as their squares."""
    return float(WILD**2 * np.log1p((misses / WILD) ** 2).sum())


def weights(misses: Floats) -> Floats:
    return np.asarray(1 / np.sqrt(1 + (misses / WILD) ** 2))


def non_negative(matrix: Floats, wanted: Floats) -> Floats:
    """The x >= 0 for which matrix @ x is nearest to `wanted`, by Lawson and Hanson's method."""
    scale = np.linalg.norm(matrix, axis=0)
    scaled = matrix / scale
    square, right = scaled.T @ scaled + 1e-12 * np.eye(len(scale)), scaled.T @ wanted
    found = np.zeros(len(scale))
    free = np.zeros(len(scale), np.bool_)
    for _ in range(5 * len(scale)):
        pull = np.where(free, 0, right - square @ found)
        if pull.max() <= 1e-10 * np.abs(right).max():
            break
        free[pull.argmax()] = True
        while free.any():
            trial = np.zeros(len(scale))
            trial[free] = np.linalg.solve(square[np.ix_(free, free)], right[free])
            if not (blocked := np.flatnonzero(trial < 0)).size:
                found = trial
                break
            shares = found[blocked] / (found[blocked] - trial[blocked])
            found += shares.min() * (trial - found)
            free[blocked[shares.argmin()]] = False
            found[~free] = 0
    return np.asarray(np.maximum(0, found) / scale)


@dataclass
class Prior:
    usual: Floats
    spread: Floats

    def misses(self, costs: Floats) -> Floats:
        return (costs - self.usual) / self.spread


def solve(slopes: Floats, misses: Floats, at: Floats, prior: Prior, stiffness: Floats | None = None) -> Floats:
    """The best costs, if the misses change with the costs along `slopes`. `stiffness` holds each near `at`."""
    found = at
    held = np.zeros(len(at)) if stiffness is None else stiffness
    for _ in range(8):
        own = weights(misses + slopes @ (found - at))
        priors = weights(prior.misses(found)) / prior.spread
        matrix = np.vstack([slopes * own[:, None], np.diag(priors), np.diag(held)])
        found = non_negative(matrix, np.concatenate([own * (slopes @ at - misses), priors * prior.usual, held * at]))
    return found
