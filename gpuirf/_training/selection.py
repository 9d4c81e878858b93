"""Which features a stable model drops or hedges, and why. The screen flags, and the stake decides.

For the stake, a small booster and a linear model are blended, with and without the flagged ones.
In each held-out environment, the errors of "without" are regressed on what "with" changes.
If the features hold, that slope is the same everywhere. The stake is the size of the change, as a
share of the error, times the variance of the slopes beyond chance, plus any harm on average.

All the flagged features are tried together, as each would stand in for the others. Unless they go,
those whose effect reverses are tried alone. Last, they are tried with the features that the screen
could not check in every environment, which may have stood in for them.
"""

import logging
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuirf._backends.protocol import Criterion
from gpuirf._model.fitted import Selection
from gpuirf._model.links import inverse_link
from gpuirf._types import Array

from .linear import make_terms, solver_settings
from .losses import SquaredError, log_loss
from .profile import stored_envs
from .sampling import observations
from .screen import REVERSED, Screen, screen_features
from .settings import BoostSettings, TreeSettings
from .training import Training
from .validation import InnerCV
from .weighing import SHRINKAGE, weigh

# The stakes from which features are hedged, and from which they are dropped.
_SOME_STAKE, _HIGH_STAKE = 0.025, 0.15
_ROWS, _FOLDS, _STEPS = 10_000, 5, 6
_TREES = TreeSettings(Criterion.STABLE, 1, 0.0, max_depth=5, max_features=0.5, bootstrap=False)
_FAIR_PART = 0.1  # of the change, that the other features must explain by themselves
_LEAST_ROWS = 20  # in an environment, for its slope to count

_DROPPED = "and held-out environments show that much of the error rides on it"
_HEDGED = "and held-out environments leave it in doubt, so only part of the model uses it"
_KEPT = "but held-out environments gave no clear reason to drop it"
_UNTRIED = "but there is nothing to try it against"


class Verdict(NamedTuple):
    dropped: Array  # bool
    hedged: Array  # bool
    reasons: list[str]  # a sentence for each flagged feature, dropped or not, and "" for the rest


def select_features(training: Training, max_instability: float | None, gap: int = 0) -> Selection:
    """The columns that a stable model may split on. The fit's seed plays no part."""
    screen, (dropped, hedged, reasons) = judge_features(training, max_instability, gap)
    names = training.columns.names or range(len(dropped))
    for j in np.flatnonzero(dropped | hedged):
        action = "left out" if dropped[j] else "hedged"
        logging.getLogger("gpuirf").info("gpuirf: %s column %r. %s", action, names[j], reasons[j])
    why = {names[j]: reasons[j] for j in np.flatnonzero(dropped)}
    return Selection(screen.instability, ~dropped, why, hedged)


def judge_features(
    training: Training, max_instability: float | None, gap: int = 0
) -> tuple[Screen, Verdict]:
    key = "verdict", max_instability, gap
    return training.once(key, partial(_judge, training, max_instability, gap))


def _judge(training: Training, max_instability: float | None, gap: int) -> tuple[Screen, Verdict]:
    screen, envs = screen_features(training), stored_envs(training)
    # Copies and weights can only overstate the evidence, so most tables need no second look.
    if screen.instability.any():
        n_rows, training = len(training.y), observations(training)
        if len(training.y) < n_rows or training.table.weighted:
            screen = screen_features(training)
    flagged = screen.instability >= (max_instability or np.inf)
    finding = _try_in_turn(training, screen, flagged, gap)
    reasons = [""] * len(flagged)
    env_names = pd.Index(envs).astype(str) if envs.dtype.kind == "M" else envs
    for j in np.flatnonzero(flagged):
        change = "reverses" if screen.instability[j] > REVERSED else "fades"
        name = env_names[screen.weakest[j]]
        where = "a very small environment" if name is None else f"environment {name}"
        reasons[j] = f"Its effect {change} in {where}, {finding[j]}."
    for j in np.flatnonzero(~flagged & (finding == _DROPPED)):
        reasons[j] = f"It can stand in for an unstable column, {_DROPPED}."
    return screen, Verdict(finding == _DROPPED, finding == _HEDGED, reasons)


def _try_in_turn(training: Training, screen: Screen, flagged: Array, gap: int) -> Array:
    """What was found for each flagged feature."""
    finding = np.full(len(flagged), _UNTRIED, object)
    reverses = flagged & (screen.instability > REVERSED)
    unchecked = screen.informative & np.isnan(screen.effect).any(axis=1) & ~screen.unjudged
    distinct = {own.tobytes(): own for own in (flagged, reverses, flagged | unchecked)}
    sets = [own for own in distinct.values() if flagged.any() and own.any() and not own.all()]
    if not sets or not (cv := InnerCV.of(training, gap, _ROWS, _FOLDS)).by_environment:
        return finding
    with_all, hedged = _predict_out_of_fold(cv, np.ones_like(flagged)), None
    for own in sets:
        if (stake := _stake(cv, with_all, _predict_out_of_fold(cv, ~own))) is None:
            continue
        finding[own] = _DROPPED if stake >= _HIGH_STAKE else _KEPT
        if stake >= _HIGH_STAKE:
            return finding
        if hedged is None and stake >= _SOME_STAKE and flagged[own].all():
            hedged = own
    if hedged is not None:
        finding[hedged] = _HEDGED
    return finding


def _predict_out_of_fold(cv: InnerCV, features: Array) -> Array:
    """Probabilities or means, (validation rows, classes or 1)."""
    n_classes = cv.sample.table.n_classes
    loss = log_loss(n_classes) if n_classes else SquaredError()
    settings = BoostSettings(loss, _TREES, 0.0, None, None, penalty=0.0, intercepts=False)
    used = np.flatnonzero(features)
    linear = cv.linear_jobs(make_terms(cv.sample, used, None, loss), loss)
    with solver_settings():
        found = cv.run([cv.jobs(settings, 0, used, _STEPS, stop_early=False), linear])
        scores = [own.scores for own in found]
        blend = np.tensordot(weigh(cv, loss, scores, np.ones(2), SHRINKAGE), scores, 1)
    return inverse_link(loss.link, blend)


def _stake(cv: InnerCV, with_all: Array, without: Array) -> float | None:
    """None if fewer than two environments give a slope."""
    (y, weight, env), sample = cv.targets, cv.sample
    truth = y[:, None]
    if sample.classes is not None:
        truth = truth == np.arange(len(sample.classes))
        weight = weight / sample.class_weight[y]  # class weights make no row more certain
    _, first, index = np.unique(env, return_index=True, return_inverse=True)

    def by_env(values: Array) -> Array:
        return np.add.reduceat((values.T * weight).T, first)

    # A shift in level is no fault of the features, so both are taken about their mean.
    size = np.add.reduceat(weight, first)
    change, error, target = (
        own - (by_env(own) / size[:, None])[index]
        for own in np.array([with_all - without, truth - without, truth + 0 * without])
        / (np.ptp(y) or 1.0)
    )
    changed, missed = (by_env((own**2).sum(axis=1)) for own in (change, error))
    counts = (size >= _LEAST_ROWS) & (np.minimum(changed, missed) > 1e-12 * size)
    if np.count_nonzero(counts) < 2:
        return None
    changed = np.where(counts, changed, 1.0)
    slope = by_env((change * error).sum(axis=1)) / changed
    chance = by_env(((error - slope[index, None] * change) * change).sum(axis=1) ** 2) / changed**2
    # Of the error in all of them, or one that is nearly free of error would decide alone.
    share = np.minimum((changed / size)[counts] / (missed / size)[counts].mean(), 1.0)
    slope = slope[counts]
    part = share / share.sum()
    mean = part @ slope
    spread = part @ (slope - mean) ** 2 - (part * (1 - part)) @ chance[counts]
    # Under a slope of a half, "with" has the larger error.
    harm = max(0.5 - mean, 0.0) ** 2
    stake = float(share.mean() * (max(spread, 0.0) / (1 - part @ part) + harm))
    # To drop the only features that predict anything would leave a constant.
    explained = 1 - missed[counts].sum() / (by_env((target**2).sum(axis=1))[counts].sum() or np.inf)
    return stake if explained > _FAIR_PART * share.mean() or harm else min(stake, _SOME_STAKE)
