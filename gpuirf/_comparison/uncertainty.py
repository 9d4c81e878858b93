"""What a few environments' scores say of the next one's.

The environments are taken as independent draws, and Student's t allows for how few they are. An
environment's score already holds the noise of its own rows, so that is allowed for too.
"""

import re

import numpy as np
from scipy import stats

from gpuirf._types import Array

COVERAGE, LEVEL = 0.9, 0.05
# Two differences are too often alike by accident, as scores of few rows move in steps.
LEAST_TO_TEST = 3
_FROM_ZERO = re.compile("auc|accuracy|precision|recall|f1|jaccard")


def range_to_expect(scores: Array, scoring: str) -> tuple[float, float]:
    """The prediction interval for one more score."""
    n = len(scores)
    if n < 2:
        return np.nan, np.nan
    is_error, in_logs = scoring.startswith("neg_"), _go_by_factors(scores, scoring)
    values = np.log(-scores) if in_logs else scores
    half = stats.t.ppf((1 + COVERAGE) / 2, n - 1) * values.std(ddof=1) * np.sqrt(1 + 1 / n)
    low, high = values.mean() - half, values.mean() + half
    if in_logs:
        return -np.exp(high), -np.exp(low)
    is_share = _FROM_ZERO.search(scoring) and ((scores >= 0) & (scores <= 1)).all()
    at_most_one = is_share or re.match("[rd]2|explained_variance|matthews", scoring)
    most = 1.0 if at_most_one else 0.0 if is_error and scores.max() <= 0 else np.inf
    return max(low, 0.0) if is_share else low, min(high, most)


def standard_error(leads: Array) -> float:
    return leads.std(ddof=1) / np.sqrt(len(leads)) if len(leads) > 1 else np.nan


def chance_of_lead(own: Array, rival: Array, scoring: str) -> float:
    """How often two equally good models would show so steady a lead: a paired t-test."""
    if len(own) < LEAST_TO_TEST:
        return np.nan
    leads = own - rival
    if leads.mean() > 0 and _go_by_factors(np.append(own, rival), scoring):
        leads = np.log(rival / own)
    if np.ptp(leads) <= 1e-9 * np.abs(leads).max():  # with no spread, only the signs are evidence
        return 0.5 ** len(leads) if leads[0] > 0 else 1.0
    return stats.t.sf(leads.mean() / standard_error(leads), len(leads) - 1)


def _go_by_factors(scores: Array, scoring: str) -> bool:
    """Errors differ between environments by factors, so they are judged on a logarithmic scale."""
    return scoring.startswith("neg_") and bool((scores < 0).all())
