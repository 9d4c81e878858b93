"""A few unlike models, weighed on held-out environments and added up as one sum of trees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuirf._backends.choice import choose_backend, thread_count
from gpuirf._backends.protocol import Criterion
from gpuirf._data.columns import Ranking
from gpuirf._model.fitted import Fitted, Selection
from gpuirf._model.links import LOG
from gpuirf._types import Array

from .boosting import LEAF_ROWS, TreeSum, add_up, adding_up
from .linear import Terms, fit_linear, make_terms, solver_settings
from .losses import Loss
from .period import count_usual_periods
from .planning import monotonic_directions
from .rankings import Ranker, grow_with_rankings
from .settings import BoostSettings, ModelSettings, TreeSettings
from .training import Training
from .validation import (
    FOLD_RATE,
    USUAL_STEPS,
    Checkpoint,
    InnerCV,
    Job,
    side_by_side,
)
from .weighing import SHRINKAGE, weigh

LINEAR = "linear"
# Above so many rows, one booster keeps every thread busy, and several would only take more memory.
_SIDE_BY_SIDE_ROWS = 100_000
_FOLDS_SHARE = 0.4  # of a fit's time, roughly, for its progress


class Member(NamedTuple):
    """A booster of the ensemble."""

    penalty: float
    max_depth: int
    max_features: float | str
    # How it deals with the environments' levels, which needs two or more of them.
    period: bool = False  # it sees the period, and exists only where there is one
    intercepts: bool = False  # one for each environment, only where they have no order
    rankings: bool = False  # it sees further rankings of labels, and exists only with some
    prior: float = 1.0  # its weight before any evidence, beside the linear member's 1


@dataclass(frozen=True)
class Recipe:
    """All that shapes an ensemble. `python -m benchmarks.ablation` varies each field."""

    boosters: tuple[tuple[str, Member], ...] = (
        ("ordinary", Member(0.0, 8, 0.6)),
        ("stable", Member(1.0, 8, 0.35)),
        ("latest", Member(0.0, 8, 0.6, period=True, prior=0.0)),
        ("within", Member(1.0, 6, 0.5, intercepts=True, prior=1 / 3)),
        ("reranked", Member(0.0, 6, 0.8, rankings=True)),
    )
    linear: bool = True
    learning_rate: float = 0.12
    most_steps: float = 12.0  # in a fold
    shrinkage: float = SHRINKAGE


class _Booster(NamedTuple):
    settings: BoostSettings
    seed: int
    features: Array
    prior: float
    rankings: list[Ranking]


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings(ModelSettings):
    loss: Loss
    monotonic_cst: Any = None
    recipe: Recipe = Recipe()
    known_envs: bool = False
    align_envs: bool = False


class Blend(NamedTuple):
    total: TreeSum
    weights: dict[str, float]
    scores: Array | None  # in the validation rows, if there are any
    rankings: list[Ranking]  # that its trees may split on


@solver_settings()
def fit_members(
    model: EnsembleSettings,
    training: Training,
    cv: InnerCV,
    blank: Fitted,
    advance: Callable[[float], object],
) -> Blend:
    """`advance` is told each share of the work done."""
    assert blank.selection
    loss, recipe = model.loss, model.recipe
    monotonic = monotonic_directions(
        model.monotonic_cst, training.columns, training.table.n_classes
    )
    wanted = any(member.rankings for _, member in recipe.boosters)
    ranker = Ranker(training, loss, blank.selection.kept & wanted)
    boosters = _plan_boosters(
        model, training, blank.seed, blank.selection, cv.growth, ranker.rankings
    )
    priors = {name: own.prior for name, own in boosters.items()}
    jobs = [
        (ranker.jobs if own.rankings else InnerCV.jobs)(cv, *own[:3], recipe.most_steps)
        for own in boosters.values()
    ]
    if recipe.linear:
        terms = make_terms(training, np.flatnonzero(blank.selection.kept), monotonic, loss)
        priors[LINEAR] = 1.0
        jobs.append(cv.linear_jobs(terms, loss))
    found = cv.run(jobs, lambda share: advance(_FOLDS_SHARE * share)) if cv.folds else []
    steps = {name: own.steps for name, own in zip(priors, found, strict=False)}
    trend = None
    if {"latest", "ordinary"} <= priors.keys():
        trend = np.array([{"latest": 1, "ordinary": -1}.get(name, 0) for name in priors])
    # A weight below 0 would turn a constraint round.
    weights = weigh(
        cv,
        loss,
        [own.scores for own in found],
        np.array(list(priors.values())),
        recipe.shrinkage,
        trend,
        nonnegative=monotonic is not None,
    )
    weight_of = dict(zip(priors, weights.tolist(), strict=True))
    used = {name: weight for name, weight in weight_of.items() if weight}

    shared, n_at_once = _share_threads(training, len(used) - (LINEAR in used))
    finals: dict[str, Job[TreeSum]] = {
        name: partial(_grow, shared, own, steps.get(name, USUAL_STEPS))
        for name, own in boosters.items()
    }
    if recipe.linear:
        finals[LINEAR] = partial(_linear_trees, training, cv.sample, terms, loss)
    members = side_by_side(
        [finals[name] for name in used],
        n_at_once,
        lambda share: advance((1 - _FOLDS_SHARE) * share),
    )
    scores = np.tensordot(weights, [own.scores for own in found], 1) if found else None
    total = adding_up(add_up(members, list(used.values())), training)
    return Blend(total, weight_of, scores, ranker.rankings)


def _plan_boosters(
    model: EnsembleSettings,
    training: Training,
    seed: int,
    selection: Selection,
    growth: float,
    rankings: list[Ranking],
) -> dict[str, _Booster]:
    """The recipe's boosters that suit the training set."""
    trusted = selection.kept if selection.hedged is None else selection.kept & ~selection.hedged
    boosters, recipe = {}, model.recipe
    # More rows make longer steps safe, so a larger table needs no more rounds.
    learning_rate = min(recipe.learning_rate * growth, FOLD_RATE)
    # Environments of less than a leaf cannot show whether a split holds, and take long to ask.
    sizable = len(training.y) >= LEAF_ROWS * len(training.envs)
    for i, (name, member) in enumerate(recipe.boosters):
        suits = training.in_time == member.period and len(training.envs) > 1
        if (member.period or member.intercepts) and not suits:
            continue
        if member.rankings and not rankings:
            continue
        trees = TreeSettings(
            Criterion.STABLE,
            n_estimators=1,
            penalty=0.0,
            max_depth=member.max_depth,
            max_features=member.max_features,
            bootstrap=False,
            monotonic_cst=model.monotonic_cst,
        )
        settings = BoostSettings(
            model.loss,
            trees,
            learning_rate,
            min_child_weight=None,
            n_rounds=None,
            penalty=member.penalty * sizable,
            intercepts=member.intercepts,
            periods=count_usual_periods(training) if member.period else 0,
        )
        # The members that heed the environments are the ones that leave out what is in doubt.
        features = np.flatnonzero(trusted if member.penalty else selection.kept)
        boosters[name] = _Booster(
            settings, seed ^ i, features, member.prior, rankings if member.rankings else []
        )
    return boosters


def _share_threads(training: Training, n_boosters: int) -> tuple[Training, int]:
    """The training set for the members' final fits, and how many of them run at once."""
    if training.backend.name != "cpu" or len(training.y) > _SIDE_BY_SIDE_ROWS:
        return training, 1
    threads = thread_count(training.settings.n_jobs)
    each = max(1, threads // max(n_boosters, 1))
    return replace(training, backend=choose_backend("cpu", each)), threads


def _grow(training: Training, booster: _Booster, steps: float, checkpoint: Checkpoint) -> TreeSum:
    settings = replace(booster.settings, n_rounds=booster.settings.rounds_for(steps))
    return grow_with_rankings(
        training, settings, booster.seed, booster.rankings, booster.features, checkpoint
    )


def _linear_trees(
    training: Training, sample: Training, terms: Terms, loss: Loss, checkpoint: Checkpoint
) -> TreeSum:
    model = fit_linear(sample, np.ones(len(sample.y), bool), terms, loss)
    total = model.as_trees(training.table)
    if loss.link != LOG:
        return total
    return total._replace(in_sample=model.scores(training.backend.host_codes(training.table.bins)))
