"""Whether the best of many penalties gains more than chance would give it.

The holdout rows are dealt at random into blocks, and every model is scored on every block. If no
penalty gains, a block's differences from the plain forest are as likely to have the other sign. So
flipping the signs of whole blocks shows how far the best of all the penalties gets by chance,
however alike or unlike their forests are.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._data.vectors import encode_environments
from gpuirf._model.limits import MAX_ROWS
from gpuirf._types import Array

from .classes import ModelFor
from .folds import Dataset
from .scoring import EnvScorer
from .separate import with_parameters

PLAIN, CONSTANT = "plain", "constant"

# More blocks add little power, and each costs a call to a custom scorer.
_BLOCKS, _LEAST_ROWS = 24, 10
_FLIPS, _FLIPS_AT_ONCE = 4000, 100
# How often chance may do as well. Against the plain forest that is under the usual 5%, since folds
# train on each other's rows, which ties their scores together. A constant is hard to beat on noise.
_LEVELS = {PLAIN: 0.025, CONSTANT: 0.1}


def in_blocks(data: Dataset) -> Dataset:
    """Deal each environment's rows into blocks, which are numbered across the environments."""
    rows = data.counted
    codes = encode_environments(data.env[rows])[1]
    sizes = np.bincount(codes)
    n_blocks = np.clip(sizes // _LEAST_ROWS, 1, -(-_BLOCKS // len(sizes)))
    order = np.lexsort((np.random.default_rng(0).permutation(len(rows)), codes))
    block, codes = np.zeros(len(data.y), np.int64), codes[order]
    first = np.cumsum(n_blocks) - n_blocks
    block[rows[order]] = first[codes] + np.arange(len(rows)) % n_blocks[codes]
    return replace(data, block=block)


class BlockScorer(EnvScorer):
    """Scores each block. What a scorer makes of so few rows is no news to the user."""

    def __init__(self, data: Dataset, scoring: Any) -> None:
        assert data.block is not None
        super().__init__(replace(data, env=data.block), scoring)
        first = np.unique(data.block[data.counted], return_index=True)[1]
        self._labels = list(zip(data.env[data.counted[first]], self.envs, strict=True))

    def label(self, key: tuple[str, float], scores: Array) -> list[tuple[Any, ...]]:
        """A row of (model, penalty, env, block, score) for each block."""
        return [(*key, *own, score) for own, score in zip(self._labels, scores, strict=True)]

    def _tell_of_new_classes(self, classes: Array) -> None:
        """The scorer of the whole environments has."""

    def _call_scorer(self, model_for: ModelFor, part: Dataset) -> float:
        with warnings.catch_warnings(action="ignore"):
            try:
                return super()._call_scorer(model_for, part)
            except Exception:  # any real fault has shown on the whole environments already
                return np.nan


def constant_like(plain: Any) -> Any:
    """A model that cannot split. It is of the same class, and so suits any scorer."""
    return with_parameters(plain, n_estimators=1, min_samples_leaf=MAX_ROWS, verbose=0)


def gains_beyond_chance(blocks: pd.DataFrame, penalty: float, rival: str) -> bool:
    """Whether `penalty` beats the `rival` model, in scores by model, penalty, env and block."""
    others = {PLAIN, CONSTANT} - {rival}
    table = blocks[~blocks["model"].isin(others)].pivot_table(
        "score", ["env", "block"], ["model", "penalty"]
    )
    table = table[np.isfinite(table).all(axis=1)]
    if table.empty or rival not in table:
        return False
    swept = table.drop(columns=rival, level="model")
    # As in the summary, each environment counts the same.
    env = table.index.codes[0]
    gains = (swept.to_numpy() - table[rival].to_numpy()) / np.bincount(env)[env, None]
    gains /= np.abs(gains).max() or 1.0
    spread = np.linalg.norm(gains, axis=0)
    gains /= np.where(spread > 0, spread, 1.0)
    found = gains[:, swept.columns.get_level_values("penalty") == penalty].sum()
    rng, as_good = np.random.default_rng(0), 0
    for _ in range(_FLIPS // _FLIPS_AT_ONCE):
        signs = rng.choice([-1.0, 1.0], (_FLIPS_AT_ONCE, len(gains)))
        as_good += ((signs @ gains).max(axis=1) >= found - 1e-9).sum()
    return bool(as_good <= _LEVELS[rival] * _FLIPS)
