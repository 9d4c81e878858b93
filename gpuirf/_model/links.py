"""From the scores of a sum of trees to its predictions."""

import numpy as np
from scipy import special

from gpuirf._types import Array

IDENTITY, LOG, LOGISTIC, SOFTMAX = "identity", "log", "logistic", "softmax"


def links_for(n_classes: int) -> tuple[str, ...]:
    """The links that suit a task, with the usual one first. `n_classes` is 0 for regression."""
    if not n_classes:
        return IDENTITY, LOG
    return (LOGISTIC,) if n_classes == 2 else (SOFTMAX,)


def inverse_link(link: str, scores: Array) -> Array:
    """For scores (rows, outputs): the predictions (rows, 1), or probabilities (rows, classes)."""
    if link == IDENTITY:
        return scores
    if link == LOG:
        return np.exp(scores)
    return special.softmax(class_scores(link, scores), axis=1)


def class_scores(link: str, scores: Array) -> Array:
    """A score for each class. The logistic link is a softmax in which the first class scores 0."""
    return np.hstack([np.zeros_like(scores), scores]) if link == LOGISTIC else scores
