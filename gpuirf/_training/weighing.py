"""Weigh an ensemble's members by a proper score of their blend on the validation rows."""

import numpy as np
from scipy import optimize

from gpuirf._types import Array

from .losses import Loss
from .validation import InnerCV

# How much of what the period changes is added to the blend: before any evidence, and at most. Above
# 1, that carries a trend on.
_TREND_PRIOR, _MOST_TREND = 0.3, 1.5
SHRINKAGE = 0.07  # of the weights toward their priors, in units of the best member's error
_NEGLIGIBLE = 0.03  # a member that would get less weight than this is not fitted


def weigh(
    cv: InnerCV,
    loss: Loss,
    scores: list[Array],
    priors: Array,
    shrinkage: float,
    trend: Array | None = None,
    nonnegative: bool = False,
) -> Array:
    """Weights that add up to 1 and give the least validation error, shrunk toward the priors.

    `trend` is 1 for a member that sees the period and -1 for its twin that does not. A multiple of
    it is added to the weights. That may take the twin's below 0, unless `nonnegative`.
    """
    used = priors > 0
    # Each column is the weights of one thing to choose.
    basis, start = np.eye(len(priors))[:, used], priors[used] / priors.sum()
    bounds, adds_up = [(0.0, 1.0)] * len(start), np.ones(len(start))
    if trend is not None:
        first = min(_TREND_PRIOR, basis[trend.argmin()] @ start) if nonnegative else _TREND_PRIOR
        basis, start = np.column_stack([basis, trend]), np.append(start, first)
        bounds, adds_up = [*bounds, (0.0, _MOST_TREND)], np.append(adds_up, 0.0)
    chosen = start
    if cv.folds:
        y, shares, stacked = cv.targets[0], cv.shares, np.array(scores)
        # The best member sets the scale, so that a wild one cannot hide how the others differ.
        best = cv.scale(loss, min(scores, key=lambda own: shares @ loss.error(y, own)))

        def objective(x: Array) -> tuple[float, Array]:
            blend = np.tensordot(basis @ x, stacked, 1)
            slope = np.tensordot(stacked, shares[:, None] * loss.error_gradient(y, blend), 2)
            pull = shrinkage * (x - start) / np.where(adds_up, start, _MOST_TREND / 2)
            error = shares @ loss.error(y, blend) / best
            return error + pull @ (x - start), slope @ basis / best + 2 * pull

        limits = [optimize.LinearConstraint(adds_up, 1, 1)]
        limits += [optimize.LinearConstraint(basis, 0)] * nonnegative
        if 0 < best < np.inf:
            found = optimize.minimize(
                objective, start, method="SLSQP", jac=True, bounds=bounds, constraints=limits
            )
            chosen = found.x if found.fun <= objective(start)[0] else start
    weights = (basis @ chosen).round(6)
    weights[abs(weights) < _NEGLIGIBLE] = 0.0
    return weights / weights.sum()
