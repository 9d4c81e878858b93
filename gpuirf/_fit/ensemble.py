"""A few unlike models, weighed on held-out environments and added up as one sum of trees."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from gpuirf._backends.choice import choose_backend, thread_count
from gpuirf._backends.protocol import Criterion
from gpuirf._model.fitted import Selection
from gpuirf._types import Array

from .boosting import TreeSum, add_up, grow_booster, row_weights
from .constraints import monotonic_directions
from .early_stopping import USUAL_STEPS, HeldOut, Trial
from .linear import Terms, fit_linear, make_terms
from .losses import Loss
from .settings import BoostSettings, TreeSettings
from .training import Training
from .validation import Checkpoint, Fold, Job, env_of_rows, sample_rows, side_by_side

LINEAR = "linear"
# Above so many rows, one booster keeps every thread busy, and several would only take more memory.
_SIDE_BY_SIDE_ROWS = 100_000
_EXACT = 1e-12  # an error so small beside the others' is rounding, and gives no scale
_TRIALS_SHARE = 0.4  # of a fit's time, roughly, for its progress
_thread_pools = cache(ThreadpoolController)  # finding them takes longer than a small fit


class Member(NamedTuple):
    """A booster of the ensemble."""

    penalty: float
    max_depth: int
    max_features: float | str
    # How it deals with the environments' levels, which needs two or more of them.
    period: bool = False  # it sees the period, and exists only where there is one
    intercepts: bool = (
        False  # each environment has one, and it exists only where they have no order
    )
    prior: float = 1.0  # its weight before any evidence, beside the linear member's 1


@dataclass(frozen=True)
class Recipe:
    """All that shapes an ensemble. `python -m benchmarks.ablation` varies each field."""

    boosters: tuple[tuple[str, Member], ...] = (
        ("ordinary", Member(0.0, 8, 0.6)),
        ("stable", Member(1.0, 8, 0.35)),
        ("latest", Member(0.0, 7, 0.7, period=True, prior=1 / 3)),
        ("within", Member(1.0, 6, 0.5, intercepts=True, prior=1 / 3)),
    )
    linear: bool = True
    learning_rate: float = 0.12
    most_steps: float = 12.0  # in a trial
    shrinkage: float = (
        0.07  # of the weights toward their priors, in units of the best member's error
    )


def fit_ensemble(
    training: Training,
    loss: Loss,
    monotonic_cst: Any,
    seed: int,
    selection: Selection,
    recipe: Recipe,
    advance: Callable[[float], object],
) -> tuple[TreeSum, dict[str, float]]:
    """The weighted sum, and each member's weight. `advance` is told each share of the work done."""
    kept = np.flatnonzero(selection.kept)
    boosters = {}
    for name, member in recipe.boosters:
        suits = training.in_time == member.period and len(training.envs) > 1
        if (member.period or member.intercepts) and not suits:
            continue
        trees = TreeSettings(
            Criterion.STABLE,
            1,
            0.0,
            member.max_depth,
            member.max_features,
            bootstrap=False,
            monotonic_cst=monotonic_cst,
        )
        settings = BoostSettings(
            loss,
            trees,
            recipe.learning_rate,
            None,
            None,
            member.penalty,
            member.intercepts,
            0,
            member.period,
        )
        # The members that heed the environments are the ones that leave out what is in doubt.
        hedges = member.penalty > 0 and selection.hedged is not None
        boosters[name] = settings, kept[~selection.hedged[kept]] if hedges else kept
    monotonic = monotonic_directions(monotonic_cst, training.columns, training.table.n_classes)
    terms = make_terms(training, kept, monotonic) if recipe.linear else None

    # BLAS would give other bits on more threads. A rough linear fit is all that is needed.
    with (
        _thread_pools().limit(limits=1, user_api="blas"),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        trial = Trial.of(training)
        names = [*boosters, *([LINEAR] if terms else [])]
        priors = np.array(
            [dict(recipe.boosters)[name].prior if name in boosters else 1.0 for name in names]
        )
        weights, steps = priors / priors.sum(), dict.fromkeys(names, USUAL_STEPS)
        if trial:
            jobs = [
                job
                for i, (settings, features) in enumerate(boosters.values())
                for job in trial.jobs(settings, seed + i, features, recipe.most_steps)
            ]
            jobs += [partial(_hold_out_linear, trial, f, terms, loss) for f in trial.folds if terms]
            jobs = [
                partial(_counted, job, partial(advance, _TRIALS_SHARE / len(jobs))) for job in jobs
            ]
            found = iter(side_by_side(jobs, training.settings.n_jobs))
            held_out = [trial.join([next(found) for _ in trial.folds]) for _ in names]
            weights = weigh(trial, loss, [own.scores for own in held_out], priors, recipe.shrinkage)
            steps = {name: own.steps for name, own in zip(names, held_out, strict=True)}
        weight_of = dict(zip(names, weights.tolist(), strict=True))
        used = [name for name in names if weight_of[name]]

        shared, n_at_once = _share_threads(training, len(used) - (LINEAR in used))
        finals: dict[str, Job[TreeSum]] = {}
        for i, (name, (settings, features)) in enumerate(boosters.items()):
            n_rounds = settings.rounds_for(steps[name])
            tick = partial(advance, (1 - _TRIALS_SHARE) / n_rounds / len(used))
            settings = replace(settings, n_rounds=n_rounds)
            finals[name] = partial(_grow, shared, settings, seed + i, features, tick)
        if terms:
            sample = trial.sample if trial else sample_rows(training, len(training.y))
            finals[LINEAR] = partial(_linear_trees, sample, terms, loss)
        members = side_by_side([finals[name] for name in used], n_at_once)
    return add_up(members, [weight_of[name] for name in used]), weight_of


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


def _share_threads(training: Training, n_boosters: int) -> tuple[Training, int]:
    """The training set for the members' final fits, and how many of them run at once."""
    if training.backend.name != "cpu" or len(training.y) > _SIDE_BY_SIDE_ROWS:
        return training, 1
    threads = thread_count(training.settings.n_jobs)
    each = max(1, threads // max(n_boosters, 1))
    return replace(training, backend=choose_backend("cpu", each)), threads


def _counted(job: Job[HeldOut], when_done: Callable[[], object], checkpoint: Checkpoint) -> HeldOut:
    found = job(checkpoint)
    when_done()
    return found


def _hold_out_linear(
    trial: Trial, fold: Fold, terms: Terms, loss: Loss, checkpoint: Checkpoint
) -> HeldOut:
    model = fit_linear(trial.sample, trial.rows_of(fold.learned), terms, loss)
    return HeldOut(model.scores(trial.sample.table.bins.codes[trial.rows_of(fold.scored)]))


def _grow(
    training: Training,
    settings: BoostSettings,
    seed: int,
    features: Array,
    tick: Callable[[], object],
    checkpoint: Checkpoint,
) -> TreeSum:
    return grow_booster(training, settings, seed, features, lambda: (checkpoint(), tick()))


def _linear_trees(sample: Training, terms: Terms, loss: Loss, checkpoint: Checkpoint) -> TreeSum:
    return fit_linear(sample, np.ones(len(sample.y), bool), terms, loss).as_trees(sample.table)
