"""Which features a stable model drops or hedges, and why. The screen flags, and the stake decides.

All the flagged features are tried together, as each would stand in for the others. Unless they go,
those whose effect reverses are tried alone.
"""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuirf._model.fitted import Selection
from gpuirf._types import Array

from .screen import REVERSED, Screen, screen_features
from .stake import Stake, StakeTrial
from .training import Training

# The shares of the error at stake from which features are hedged, and from which they are dropped.
_SOME_STAKE, _HIGH_STAKE = 0.01, 0.025
_STEADY_SHARE, _STRONG_REST, _LITTLE_DRIFT, _CLEAR_CONTRAST = 0.75, 0.1, 0.25, 5.0

_DROPPED = "and held-out environments show that much of the error rides on it"
_HEDGED = "and held-out environments leave it in doubt, so only part of the model uses it"
_KEPT = "but held-out environments gave no clear reason to drop it"
_UNTRIED = "but there is nothing to try it against"


class Verdict(NamedTuple):
    dropped: Array  # bool
    hedged: Array  # bool
    reasons: list[str]  # a sentence for each flagged feature, dropped or not, and "" for the rest


def select_features(
    training: Training, max_instability: float | None, sampled: bool = True
) -> Selection:
    """The columns that a stable model may split on. The fit's seed plays no part."""
    screen, (dropped, hedged, reasons) = judge_features(training, max_instability, sampled)
    names = training.columns.names or range(len(dropped))
    for j in np.flatnonzero(dropped | hedged):
        action = "left out" if dropped[j] else "hedged"
        logging.getLogger("gpuirf").info("gpuirf: %s column %r. %s", action, names[j], reasons[j])
    why = {names[j]: reasons[j] for j in np.flatnonzero(dropped)}
    return Selection(screen.instability, ~dropped, why, hedged)


def judge_features(
    training: Training, max_instability: float | None, sampled: bool = True
) -> tuple[Screen, Verdict]:
    screen = training.once("screen", lambda: screen_features(training))
    key = "verdict", max_instability, sampled
    return screen, training.once(key, lambda: _judge(training, screen, max_instability, sampled))


def _judge(
    training: Training, screen: Screen, max_instability: float | None, sampled: bool
) -> Verdict:
    flagged = screen.instability >= (max_instability or np.inf)
    finding = _try_in_turn(training, screen, flagged, sampled)
    reasons, envs = [""] * len(flagged), training.envs
    env_names = pd.Index(envs).astype(str) if envs.dtype.kind == "M" else envs
    for j in np.flatnonzero(flagged):
        change = "reverses" if screen.instability[j] > REVERSED else "fades"
        where = env_names[screen.weakest[j]]
        reasons[j] = f"Its effect {change} in environment {where}, {finding[j]}."
    return Verdict(finding == _DROPPED, finding == _HEDGED, reasons)


def _try_in_turn(training: Training, screen: Screen, flagged: Array, sampled: bool) -> Array:
    """What was found for each flagged feature."""
    finding = np.full(len(flagged), _UNTRIED, object)
    reverses = flagged & (screen.instability > REVERSED)
    sets = [flagged] if np.array_equal(flagged, reverses) else [flagged, reverses]
    sets = [own for own in sets if own.any() and not own.all()]
    if not sets:
        return finding
    # Features that show no effect stay out, so that noise columns cannot sway the result. But if
    # only such features would be left, they may yet work together, as an XOR pair does.
    tried = screen.informative | (not (screen.informative & ~flagged).any())
    trial, hedged = StakeTrial(training, tried, sampled), None
    for own in sets:
        if (stake := trial.measure(own)) is None:
            continue
        finding[own], at_stake = (
            _KEPT,
            stake.at_stake * _contrast(screen, flagged, stake),
        )
        if at_stake >= _HIGH_STAKE:
            finding[own] = _DROPPED
            return finding
        if hedged is None and at_stake >= max(_SOME_STAKE, stake.hedging_cost):
            hedged = own
    if hedged is not None:
        finding[hedged] = _HEDGED
    return finding


def _contrast(screen: Screen, flagged: Array, stake: Stake) -> float:
    """What a stake is multiplied by, for how much steadier the other features are."""
    if not stake.rest_predict:
        return 0.0
    rest = screen.informative & ~flagged
    # Where most features are flagged, the rest are seldom stable, but only weaker.
    contrast = min(2 * (rest.sum() + 1) / (screen.informative.sum() + 1), 1.0) ** 2
    # Here the rest act alike everywhere, and the flagged ones differ though their values do not.
    # That is how a spurious feature looks, and seldom a real cause. But weak features only seem to
    # act alike, as they give no evidence either way.
    steady = rest.any() and np.mean(screen.instability[rest] == 0) >= _STEADY_SHARE
    if steady and stake.explained >= _STRONG_REST and screen.drift[flagged].mean() < _LITTLE_DRIFT:
        contrast *= _CLEAR_CONTRAST
    return float(contrast)
