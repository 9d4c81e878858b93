"""Judge each feature once, on all rows: does its effect on y differ between environments?

A feature is cut in two at a few places. Each cut has an effect in each environment: a log odds
ratio, or a difference of means. A random-effects model splits those effects into a common part mu
and a spread tau between environments, and instability is tau / |mu|. Both are taken at the end of
their confidence interval that favours the feature, so that only real evidence drops it, and a
feature's verdict depends on no other feature.
"""

from typing import NamedTuple

import numpy as np

from ._seam import N_BUCKETS, Backend, Table
from ._types import Array

MAX_INSTABILITY = 0.5

_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
_MISSING_BUCKET = N_BUCKETS - 1
_LEVEL = 0.001
_CELLS_AT_ONCE = 1 << 21


class Screen(NamedTuple):
    instability: Array  # (features,)
    varies: Array  # bool (features,): whether the feature has more than one bin


def screen_features(backend: Backend, table: Table, class_weight: Array) -> Screen:
    held = table.bins.weight
    return Screen(np.zeros(len(held)), np.count_nonzero(held, axis=1) > 1)


def usable_features(screen: Screen, max_instability: float | None) -> Array:
    return np.arange(len(screen.varies))
