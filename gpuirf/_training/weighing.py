"""Weigh an ensemble's members by their errors on held-out environments."""

import numpy as np
from scipy.optimize import nnls

from gpuirf._types import Array

from .losses import Loss
from .validation import InnerCV

_EXACT = 1e-12  # an error so small beside the others' is rounding, and gives no scale


def weigh(cv: InnerCV, loss: Loss, scores: list[Array], priors: Array, shrinkage: float) -> Array:
    """Weights that add up to 1 and give the least held-out error, shrunk toward the priors."""
    rows, n = cv.validation_rows, len(scores)
    y, weight = cv.sample.y[rows], cv.sample.row_weights()[rows]
    _, first, env = np.unique(cv.sample.env_of_rows()[rows], True, True)
    errors = np.array([loss.derivatives(y, own)[0] for own in scores])
    errors /= np.abs(errors).max() or 1.0
    env_weight = np.add.reduceat(weight, first)
    means = np.add.reduceat(errors * weight[:, None], first, axis=1) / env_weight[:, None]
    # How common the classes are in a new environment cannot be known, while a quantity's level in
    # the next period can. At a new site it may or may not, so there both errors count.
    kinds = [errors - means[:, env]] if loss.classifies else [errors]
    if not (loss.classifies or cv.sample.in_time):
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
