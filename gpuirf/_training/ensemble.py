"""Train an ensemble: its main sum of trees, and the further sums that it keeps beside it.

All are blends of the same members. They differ in the columns that those see, and in the folds.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from tqdm import tqdm

from gpuirf._data.columns import NUMBER
from gpuirf._data.frames import with_site
from gpuirf._model.fitted import Fitted, Selection
from gpuirf._model.side_sums import Aligned, Spread, env_moments
from gpuirf._types import Array, on_host
from gpuirf._warnings import GpuirfWarning

from .boosting import as_record
from .linear import solver_settings
from .members import Blend, EnsembleSettings, fit_members
from .profile import forget_unused_labels, profile_of
from .rankings import keep_used_rankings
from .sampling import binned
from .spread import fit_spread
from .training import Training, prepare
from .validation import InnerCV
from .weighing import weigh

Advance = Callable[[float], object]

_LONG_FIT = 3.0  # seconds
_FEWEST_VALUES = 10  # a column with no more is a code or a flag, and is not standardised
_ALIGNED_PRIOR = 0.5  # beside the main sum's 1
_KNOWN_STEPS = 30.0  # in a fold. What holds within the known sites can be learnt in more detail.


@solver_settings()
def train_ensemble(model: EnsembleSettings, training: Training, blank: Fitted) -> Fitted:
    automatic = model.verbose == "auto"
    with tqdm(
        total=1.0 + model.known_envs + model.align_envs,
        bar_format="Fitting the ensemble: {percentage:3.0f}%|{bar}| {elapsed}",
        disable=None if automatic else not model.verbose,
        delay=_LONG_FIT if automatic else 0,
        leave=not automatic,
    ) as bar:

        def advance(share: float) -> None:
            bar.update(min(share, bar.total - bar.n))

        fitted = _train(model, training, blank, advance)
        if model.known_envs and len(training.envs) > 1:
            fitted = replace(fitted, known=_know_the_sites(model, training, blank, advance))
        advance(bar.total)
    return fitted


def _train(model: EnsembleSettings, training: Training, blank: Fitted, advance: Advance) -> Fitted:
    cv = InnerCV.of(training, model.gap)
    blend = fit_members(model, training, cv, blank, advance)
    fitted = as_record(blank, training, model.loss, blend.total, weights=blend.weights)
    return replace(
        keep_used_rankings(fitted, blend.rankings),
        spread=None if model.loss.classifies else _spread(model, training, cv, blank, blend),
        aligned=_align(model, training, cv, blank, blend, advance) if model.align_envs else None,
    )


def _spread(
    model: EnsembleSettings, training: Training, cv: InnerCV, blank: Fitted, blend: Blend
) -> Spread | None:
    """Too few rows to weigh the members on are still enough to show the size of their errors."""
    scores = blend.scores
    if scores is None:
        if len(training.y) < 3:
            return None
        cv = InnerCV.of_rows(cv.sample, cv.n_rows)
        scores = fit_members(model, training, cv, blank, lambda share: None).scores
    assert scores is not None
    return fit_spread(cv, model.loss, scores, 0.0 if training.y.min() >= 0 else -np.inf)


def _know_the_sites(
    model: EnsembleSettings, training: Training, blank: Fitted, advance: Advance
) -> Fitted:
    """An ensemble with the site as one more category, which is validated on held-out rows.

    A column's effect may then differ by site, so none is dropped.
    """
    given, rows = training.given, training.order
    given = given.iloc[rows] if isinstance(given, pd.DataFrame) else on_host(given[rows])
    X = with_site(given, training.columns.names, training.envs[training.env_of_rows()])
    y = training.y if training.classes is None else training.classes[training.y]
    settings = replace(training.settings, env_column=None, class_weight=None, ordered=False)
    with warnings.catch_warnings(action="ignore", category=GpuirfWarning):  # they were given once
        training = prepare(settings, X, y, training.row_weights(), None)
    directions = model.monotonic_cst
    model = replace(
        model,
        monotonic_cst=[*directions, 0] if np.ndim(directions) else directions,
        recipe=replace(model.recipe, most_steps=_KNOWN_STEPS),
        align_envs=False,
        gap=0,
    )
    kept = np.ones(X.shape[1], bool)
    blank = replace(
        blank,
        columns=training.columns,
        envs=training.envs,
        selection=Selection(np.zeros(len(kept)), kept, {}, ~kept),
        profile=profile_of(training),
    )
    return replace(forget_unused_labels(_train(model, training, blank, advance)), profile=None)


def _align(
    model: EnsembleSettings,
    training: Training,
    cv: InnerCV,
    blank: Fitted,
    main: Blend,
    advance: Advance,
) -> Aligned | None:
    """The members again, on columns standardised within each environment, if any can be."""
    bins, kinds = training.table.bins, training.columns.kinds
    many_values = np.count_nonzero(bins.weight, axis=1) > _FEWEST_VALUES
    chosen = [j for j, kind in enumerate(kinds) if kind == NUMBER and many_values[j]]
    if not chosen or not cv.by_environment:
        return None
    X = np.array(on_host(training.X[:, chosen])[training.order], np.float64)
    whole = np.zeros((2, len(kinds)))
    whole[:, chosen] = _moments(X)
    moments = env_moments(X, training.table.env_start[:-1], *whole[:, chosen])
    mean, deviation = (own[training.env_of_rows()] for own in moments)

    new = binned(training, (X - mean) / deviation)
    codes, *rest = (own.copy() for own in (training.backend.host_codes(bins), *bins[1:]))
    codes[:, chosen] = new.codes
    for own, part in zip(rest, new[1:], strict=True):
        own[chosen] = part
    place = np.empty(training.order.max() + 1, np.intp)
    place[training.order] = np.arange(len(training.order))

    def with_new_codes(some: Training) -> Training:
        own = type(bins)(codes[place[some.order]], *rest)
        return replace(some, table=replace(some.table, bins=own))

    same_folds = replace(cv, sample=with_new_codes(cv.sample))
    # Labels are ranked by slopes on the columns as they were, so that member is left out.
    boosters = tuple(own for own in model.recipe.boosters if not own[1].rankings)
    model = replace(model, recipe=replace(model.recipe, boosters=boosters))
    blend = fit_members(model, with_new_codes(training), same_folds, blank, advance)
    assert main.scores is not None and blend.scores is not None
    priors = np.array([1.0, _ALIGNED_PRIOR])
    share = weigh(cv, model.loss, [main.scores, blend.scores], priors, model.recipe.shrinkage)[1:]
    return Aligned(blend.total.base, blend.total.forest.arrays(), share, *whole)


def _moments(X: Array) -> Array:
    """Each column's mean and deviation, over its finite values."""
    finite = np.ma.masked_invalid(X)
    unit = np.abs(finite).max(axis=0)  # or a square could overflow
    return np.array([(finite / unit).mean(axis=0) * unit, (finite / unit).std(axis=0) * unit])
