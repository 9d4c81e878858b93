"""Train a booster. What it leaves at "auto" is decided by its error on held-out environments."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from gpuirf._backends.protocol import Criterion
from gpuirf._data.columns import Ranking
from gpuirf._model.fitted import Fitted
from gpuirf._model.links import LOG
from gpuirf._types import Array
from gpuirf._warnings import warn

from .boosting import TreeSum, add_up, as_record
from .losses import Loss
from .period import count_usual_periods
from .planning import monotonic_directions
from .rankings import Ranker, grow_with_rankings, keep_used_rankings
from .settings import BoostSettings, ModelSettings
from .spread import size_tree
from .training import Training
from .validation import MOST_STEPS, USUAL_STEPS, InnerCV, OutOfFold, side_by_side
from .weighing import SHRINKAGE, weigh

_MARGIN = 0.01  # the share of the error that a setting must save to displace an earlier one
_TIE_BREAK = 0.2  # or else of the error within environments
_DIRECTIONAL_STEPS = 6
_UNLIKE = math.log(30)  # between the targets' 10% and 90% quantiles
# Of margin for the outermost quantiles: 2 at 10% and 90%, and 0 at the median.
_STANDARD_ERRORS = 2.5


@dataclass(frozen=True, kw_only=True)
class BoosterSettings(ModelSettings):
    boost: BoostSettings
    calibrate: bool = False  # whether its quantile is moved outward, to hold in new environments


class _Tuned(NamedTuple):
    settings: BoostSettings
    share: float  # the weight of leaving out the hedged features
    rankings: list[Ranking]  # that the trees may split on
    widening: TreeSum | None = None  # of a quantile


def train_booster(model: BoosterSettings, training: Training, blank: Fitted) -> Fitted:
    assert blank.selection and blank.selection.hedged is not None
    loss, seed = model.boost.loss, blank.seed
    kept, hedged = blank.selection.kept, blank.selection.hedged
    # The quantile of a logarithm is the logarithm of the quantile. Steps that suit the largest of
    # very unlike targets would swamp the smallest, so those are fitted as ratios.
    link, y = loss.link, training.y
    if model.calibrate and y.min() > 0 and np.ptp(np.log(np.quantile(y, [0.1, 0.9]))) > _UNLIKE:
        link, training = LOG, replace(training, y=np.log(y))
    settings, share, rankings, widening = _tune(training, model, seed, kept, hedged)
    # Where features are hedged, the model is a blend of a booster with them and one without.
    sets = [(w, own) for w, own in ((1 - share, kept), (share, kept & ~hedged)) if w]
    n_rounds = settings.n_rounds or 0
    with tqdm(total=n_rounds * len(sets), unit="round", disable=not model.verbose) as bar:
        grow = partial(grow_with_rankings, training, settings, seed, rankings)
        jobs = [partial(grow, np.flatnonzero(own)) for _, own in sets]
        grown = side_by_side(jobs, 1, lambda share: bar.update(round(share * n_rounds * len(sets))))
    total = add_up(grown, [weight for weight, _ in sets])
    if (total.forest.n_nodes == 1).all() and training.y.min() < training.y.max():
        warn(
            "No tree has a split, so the model predicts a constant. Pass features that vary, "
            "or lower min_child_weight or min_samples_leaf."
        )
    fitted = as_record(
        replace(blank, penalty=settings.penalty),
        training,
        loss,
        add_up([total, widening], [1, 1]) if widening else total,
        link=link,
        n_rounds=n_rounds,
        intercepts=settings.intercepts,
    )
    return keep_used_rankings(fitted, rankings)


def _tune(
    training: Training, model: BoosterSettings, seed: int, kept: Array, hedged: Array
) -> _Tuned:
    features, share = np.flatnonzero(kept), 0.5 * float(hedged.any())
    settings, calibrate = model.boost, model.calibrate
    options = _options(settings, training)
    first = replace(options[0], n_rounds=settings.n_rounds or settings.rounds_for(USUAL_STEPS))
    decided = settings.n_rounds and len(options) == 1 and not first.intercepts and not calibrate
    ranker = Ranker(training, settings.loss, kept)
    decided = decided and not share and not ranker.rankings
    if decided or not (cv := InnerCV.of(training, model.gap)).folds:
        if calibrate:
            warn(
                f"{len(training.y)} rows are too few to calibrate a quantile on held-out ones, so "
                "it may cover less than its share. Pass more rows, or calibrate it with MAPIE."
            )
        return _Tuned(first, share, [])
    if not cv.by_environment:
        options = [replace(options[0], intercepts=False)]
    # The directional rule soon uses up the splits that environments agree on, and takes the rest.
    most_steps: float = _DIRECTIONAL_STEPS if _is_directional(settings) else MOST_STEPS
    if settings.n_rounds:
        most_steps = settings.n_rounds * settings.learning_rate

    def lengths(option: BoostSettings, found: OutOfFold) -> Iterator[tuple[BoostSettings, Array]]:
        """The option at its best length and, with intercepts, after further rounds without."""
        n_rounds = settings.rounds_for(min(found.steps, most_steps))
        option = option if cv.by_environment else first
        yield replace(option, n_rounds=settings.n_rounds or n_rounds), found.scores
        if found.with_levels is not None:
            extra = settings.rounds_for(min(found.with_levels.steps, USUAL_STEPS))
            n_rounds = settings.n_rounds or n_rounds + extra
            option = replace(option, n_rounds=n_rounds, level_rounds=min(extra, n_rounds // 2))
            yield option, found.with_levels.scores

    found = cv.run([cv.jobs(option, seed, features, most_steps) for option in options])
    candidates = [own for pair in zip(options, found, strict=True) for own in lengths(*pair)]
    (chosen, scores), jobs, rankings = candidates[0], cv.jobs, []
    for option, own in candidates[1:]:
        if _is_better(cv, settings.loss, own, scores):
            chosen, scores = option, own
    if ranker.rankings:
        plain = replace(chosen, level_rounds=0)
        [reranked] = cv.run([ranker.jobs(cv, plain, seed, features, most_steps)])
        for option, own in lengths(plain, reranked):
            if _is_better(cv, settings.loss, own, scores):
                chosen, scores = option, own
                jobs, rankings = partial(ranker.jobs, cv), ranker.rankings
    if share:
        [without] = cv.run([jobs(chosen, seed, np.flatnonzero(kept & ~hedged), most_steps)])
        share = weigh(cv, settings.loss, [scores, without.scores], np.ones(2), SHRINKAGE)[1]
        scores = scores + share * (without.scores - scores)
    if not calibrate:
        return _Tuned(chosen, share, rankings)
    y, weight, env = cv.targets
    level, errors = settings.loss.parameter, y - scores[:, 0]
    # The widening points outward, so below the median it must go against a constraint.
    rising = monotonic_directions(settings.trees.monotonic_cst, training.columns, 0)
    tree, sizes = size_tree(
        cv, errors, features, rising if rising is None or level > 0.5 else -rising
    )
    tree = replace(tree, value=tree.value * _widening(level, errors / sizes, weight, env))
    return _Tuned(chosen, share, rankings, TreeSum(np.zeros(1), tree))


def _is_better(cv: InnerCV, loss: Loss, scores: Array, so_far: Array) -> bool:
    """A few environments are noisy evidence, so every fold must agree.

    Where their levels are noise, that swamps the whole error. The error within them breaks the tie.
    """
    with np.errstate(over="ignore", invalid="ignore"):  # counts that a fold had ruled out
        (whole, within), (old_whole, old_within) = cv.errors(loss, scores), cv.errors(loss, so_far)
    if whole.sum() < (1 - _MARGIN) * old_whole.sum():
        return bool(((whole < old_whole) | (within < old_within)).all())
    tied = whole.sum() < (1 + _MARGIN) * old_whole.sum()
    return bool(tied and (within < (1 - _TIE_BREAK) * old_within).all())


def _options(settings: BoostSettings, training: Training) -> list[BoostSettings]:
    """The settings to compare, in order of preference."""
    n_envs = len(training.envs)
    if n_envs == 1:
        return [replace(settings, penalty=0.0, intercepts=False)]
    directional = _is_directional(settings)
    usual = float(n_envs) if directional else 1.0
    penalty = usual if settings.penalty is None else settings.penalty
    options = [first := replace(settings, penalty=penalty, intercepts=bool(settings.intercepts))]
    # Without one of two environments, there is nothing left to differ.
    if n_envs > 2 and settings.penalty is None and not directional:
        if settings.intercepts is None:
            options.append(replace(first, intercepts=True))
        options.append(replace(first, penalty=0.0))
    if n_envs > 2 and training.in_time and not directional and not first.intercepts:
        options.append(replace(options[-1], periods=count_usual_periods(training)))
    return options


def _is_directional(settings: BoostSettings) -> bool:
    return settings.trees.criterion == Criterion.DIRECTIONAL


def _widening(level: float, residuals: Array, weight: Array, env: Array) -> float:
    """How far a quantile must move outward to cover its share of a new environment.

    That is as far as the held-out rows ask, and a margin for how few environments they come from.
    """
    quantile = partial(np.quantile, q=level, method="inverted_cdf")
    _, first = np.unique(env, return_index=True)
    by_env = zip(np.split(residuals, first[1:]), np.split(weight, first[1:]), strict=True)
    misses = [quantile(own, weights=own_weight) for own, own_weight in by_env]
    standard_error = np.std(misses, ddof=1) / np.sqrt(len(misses)) if len(misses) > 1 else 0.0
    miss, outward = quantile(residuals, weights=weight), 2 * level - 1
    return float(miss * (miss * outward > 0) + _STANDARD_ERRORS * outward * standard_error)
