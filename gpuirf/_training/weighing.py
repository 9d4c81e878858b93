"""Weigh an ensemble's members by their errors on held-out environments."""

import numpy as np
from scipy.optimize import nnls

from gpuirf._types import Array

from .boosting import row_weights
from .early_stopping import Trial
from .losses import Loss
from .validation import env_of_rows

_EXACT = 1e-12  # an error so small beside the others' is rounding, and gives no scale


def weigh(trial: Trial, loss: Loss, scores: list[Array], priors: Array, shrinkage: float) -> Array:
    """Weights that add up to 1 and give the least held-out error, shrunk toward the priors."""
    rows, n = trial.scored_rows, len(scores)
    y, weight = trial.sample.y[rows], row_weights(trial.sample)[rows]
    _, first, env = np.unique(env_of_rows(trial.sample)[rows], True, True)
    errors = np.array([loss.derivatives(y, own)[0] for own in scores])
    errors /= np.abs(errors).max() or 1.0
    env_weight = np.add.reduceat(weight, first)
    means = np.add.reduceat(errors * weight[:, None], first, axis=1) / env_weight[:, None]
    # How common the classes are in a new environment cannot be known, while a quantity's level in
    # the next period can. At a new site it may or may not, so there both errors count.
    kinds = [errors - means[:, env]] if loss.classifies else [errors]
    if not (loss.classifies or trial.sample.in_time):
        kinds.append(errors - means[:, env])
    # An environment counts by the root of its size.
    scale, products = np.sqrt(weight / np.sqrt(env_weight[env]))[:, None], np.zeros((n, n))
    for own in kinds:
        own = (own * scale).reshape(n, -1)
        own = own @ own.T
        if (best := own.diagonal().min()) > _EXACT * own.trace():
            products += own / best
    # Where weights add up to 1, this ridge term is least at the priors.
    root = np.linalg.cholesky(products + np.diag(shrinkage / priors))
    weights = nnls(root.T, np.linalg.solve(root, np.ones(n)))[0]
    return weights / weights.sum()
