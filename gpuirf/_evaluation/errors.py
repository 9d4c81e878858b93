"""Why a fitted model errs in an environment: its level, a column's effect, or a faulty column.

The level is measured first, and taken out. The columns are then tried one at a time against what
is left of the error, so that a column is not blamed for one that it merely goes with.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils.validation import check_is_fitted

from gpuirf._data.vectors import check_targets, encode_environments
from gpuirf._deploy.drift import drift_report, problems_that_matter
from gpuirf._estimators.model import check_model
from gpuirf._model.links import LOG
from gpuirf._types import Array
from gpuirf._warnings import collecting

from .folds import Dataset
from .metrics import choose_scoring
from .scoring import EnvScorer, read_rows

# How often chance may shift an environment's level, or name any of its columns.
_FALSE_ALARM = 0.01
# No model is exact, so with enough rows every effect differs from its own. An effect counts as the
# model's between these multiples of it, as models understate effects more than they overstate them.
_LEAST_MULTIPLE, _MOST_MULTIPLE = 0.75, 1.5
# Less is not worth acting on: a change as a share of y's variance, or a level's of the error.
_LEAST_CHANGE, _LEAST_LEVEL_SHARE = 0.005, 0.02
_CUTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles at which a column's values are grouped
_LEVEL_STEPS, _MOST_NAMED = 30, 5
# With fewer rows, even a large change seldom passes for more than chance.
_FEW_ROWS = 20


def error_report(
    model: Any,
    X: Any,
    y: Any,
    *,
    env: Any = None,
    sample_weight: Any = None,
    scoring: Any = None,
) -> pd.DataFrame:
    """Say why a model does worse in some environments, and what to do about each.

    Parameters
    ----------
    model : fitted gpuirf estimator
    X, y, env, sample_weight, scoring
        As in `gpuirf.model_selection.score_by_env`. Use rows that the model was not fitted on.

    Returns
    -------
    pandas.DataFrame
        One row per environment.

        - `score` is as in `score_by_env`, and NaN where that is undefined.
        - `bias` is the mean prediction less the mean of y. For classes, it is that of the second
          one's probability or, of more than two, of the class that is furthest off. For a quantile,
          it is how far the predictions would have to fall to cover their share.
        - `level_share` is the part of the error that a shift in level explains, from 0 to 1. The
          error is the squared one, or a quantile's own loss. The shift multiplies the odds of
          classes and the predictions of a log link, and is added to any other.
        - `changed_columns` lists the columns whose effect on y there differs from the model's,
          beyond chance and by enough to matter, the worst first. Dropped columns are not tried.
        - `advice` begins with "mend a column" if `drift_report` finds a problem that matters, with
          "adapt" or "refit" by whether the level or the changed columns explain more of the error,
          or with "nothing". Under 20 rows, that adds that they are too few to tell.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuirf import StableForestRegressor
    >>> X, site = np.linspace(0, 1, 600)[:, None], np.arange(600) % 2
    >>> y = X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 600)
    >>> model = StableForestRegressor(10, random_state=0).fit(X, y, env=site)
    >>> error_report(model, X, y + site, env=site)["advice"].tolist()
    ['nothing', 'adapt: the predictions are 1 too low, which is 99% of the error']
    """
    check_model(model)
    check_is_fitted(model)
    data = read_rows(model, X, y, env, sample_weight)
    if model._classifies:
        data.check_labels(model.classes_)
    else:
        check_targets(data.y)
    scoring = choose_scoring(scoring, [model], getattr(model, "classes_", data.y))
    scores = EnvScorer(data, scoring)(model)
    envs, codes = encode_environments(data.env)
    with collecting():  # the scores have given the warnings
        by_env = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        rows = [_diagnose(model, data.take(own)) for own in by_env]
    report = pd.DataFrame(rows, pd.Index(envs, name="env", tupleize_cols=False))
    report.insert(0, "score", scores)
    return report


def _diagnose(model: Any, data: Dataset) -> dict[str, Any]:
    """One environment's row of the report."""
    weight = np.ones(len(data.y)) if data.weight is None else data.weight
    if model._classifies:
        actual = (data.y[:, None] == model.classes_).astype(float)
        predicted = model.predict_proba(data.X)
        weight = weight * _class_weights(model, actual, weight)
    else:
        actual, predicted = data.y.astype(float)[:, None], model.predict(data.X)[:, None]
    weight = weight / (weight.sum() or 1.0)
    k, bias, level_share, shifted = _level(model, actual, predicted, weight)
    features = model.encode(data.X)[:, : model.n_features_in_]
    changed = _changed_columns(model, features, actual, predicted, weight)

    problems = pd.Series()
    if model._profile is not None:  # a model from release 0.1 or 0.2 has none
        problems = problems_that_matter(drift_report(model, data.X))["problem"]
    shifted = shifted and level_share >= _LEAST_LEVEL_SHARE
    if len(problems):
        said = (f"{name!r}, {problem}" for name, problem in problems.head(_MOST_NAMED).items())
        advice = f"mend a column: {'; '.join(said)}"
    elif shifted and level_share >= sum(changed.values()):
        what = "predictions"
        if model._classifies:
            what = f"probabilities of {model.classes_.tolist()[k]!r}"
        size = f"{abs(bias):,.0f}" if abs(bias) >= 100 else f"{abs(bias):.2g}"
        advice = (
            f"adapt: the {what} are {size} too {'high' if bias > 0 else 'low'}, which is "
            f"{level_share:.0%} of the error"
        )
    elif changed:
        names = ", ".join(map(repr, [*changed][:_MOST_NAMED]))
        advice = f"refit with rows from here: the effect of {names} is not what the model learnt"
    elif len(weight) < _FEW_ROWS:
        advice = "nothing yet: the rows are too few to tell"
    else:
        advice = "nothing"
    return {
        "bias": bias,
        "level_share": level_share,
        "changed_columns": [*changed],
        "advice": advice,
    }


def _class_weights(model: Any, is_class: Array, weight: Array) -> Array:
    """By row. The model's probabilities are meant for rows that are weighted as in its fit."""
    if isinstance(model.class_weight, str):
        totals = weight @ is_class
        return is_class @ (1 / np.where(totals > 0, totals, 1.0))
    factors = np.array([(model.class_weight or {}).get(k, 1.0) for k in model.classes_.tolist()])
    return 1 + is_class @ (factors - 1)


def _level(
    model: Any, actual: Array, predicted: Array, weight: Array
) -> tuple[int, float, float, bool]:
    """The output that is off, its bias, the level's share of the error, and whether it is real."""
    errors = predicted - actual
    loss, k = getattr(model, "loss", None), errors.shape[1] - 1
    if loss in ("quantile", "absolute_error"):
        level = (loss == "quantile" and model.quantile) or 0.5
        bias = np.quantile(errors[:, 0], 1 - level, weights=weight, method="inverted_cdf")
        gradient = (errors > 0) - level
        before, after = (weight @ (e * ((e > 0) - level))[:, 0] for e in (errors, errors - bias))
    else:
        biases, gradient = weight @ errors, errors
        k = k if k < 2 else np.abs(biases).argmax()
        left = _at_level(model, actual, predicted, weight) - actual
        before, after = (weight @ (e**2).sum(axis=1) for e in (errors, left))
        bias = biases[k]
    terms = weight * gradient[:, k]
    limit = special.chdtri(1, _FALSE_ALARM / errors.shape[1])
    share = max(1 - after / before, 0.0) if before else 0.0
    return int(k), float(bias), float(share), bool(terms.sum() ** 2 > limit * (terms @ terms))


def _at_level(model: Any, actual: Array, predicted: Array, weight: Array) -> Array:
    """The predictions, moved on the scale of the model's link until their mean is that of y."""
    mean = weight @ actual
    if model._classifies:
        predicted = predicted.clip(1e-6)
        for _ in range(_LEVEL_STEPS):
            predicted = predicted * (mean + 1e-9) / (weight @ predicted + 1e-9)
            predicted /= predicted.sum(axis=1, keepdims=True)
    elif model._fitted.boosting and model._fitted.boosting.link == LOG:
        predicted = predicted * mean / (weight @ predicted)
    return predicted + mean - weight @ predicted


def _changed_columns(
    model: Any, X: Array, actual: Array, predicted: Array, weight: Array
) -> dict[Any, float]:
    """By name, the share of the error that the change in each one's effect explains."""
    if (actual == actual[0]).all():  # a constant y shows no effect to compare
        return {}
    total = weight @ ((actual - predicted) ** 2).sum(axis=1)
    predicted = _at_level(model, actual, predicted, weight)
    errors, centred = actual - predicted, predicted - weight @ predicted
    least = _LEAST_CHANGE * weight @ ((actual - weight @ actual) ** 2).sum(axis=1)
    names = model._columns.names or range(X.shape[1])
    kept = getattr(model, "features_kept_", np.ones(X.shape[1], bool))
    # About half of a model ignores a hedged column.
    most = _MOST_MULTIPLE * (1 + getattr(model, "features_hedged_", np.zeros(X.shape[1])))
    groups = {j: _group_values(X[:, j]) for j in np.flatnonzero(kept)}
    chance, changed = _FALSE_ALARM / max(len(groups), 1), {}
    while groups and (left := weight @ (errors**2).sum(axis=1)):
        # Chance is reckoned from the least change that matters, and not from none.
        limit = partial(_limit, chance, least / (left * weight @ weight))
        sizes = {j: _change(g, errors, centred, weight, most[j], limit) for j, g in groups.items()}
        if sizes[j := max(sizes, key=sizes.__getitem__)] <= 0:
            break
        group = groups.pop(j)
        effect = _means(group, errors, weight)[group]
        changed[names[j]] = weight @ (effect**2).sum(axis=1) / total
        errors = errors - effect
    return changed


def _group_values(values: Array) -> Array:
    """Each row's group, numbered from 0. A rare flag is one too, and so are missing values."""
    known = np.sort(values[~np.isnan(values)])
    edges = known[(np.array(_CUTS) * len(known)).astype(int)] if len(known) else known
    if len(lower := known[known < known[-1:]]):
        edges = np.minimum(edges, lower[-1])
    group = np.where(np.isnan(values), -1, np.searchsorted(edges, values))
    return np.unique(group, return_inverse=True)[1]


def _sums(group: Array, values: Array) -> Array:
    return np.column_stack([np.bincount(group, column) for column in values.T])


def _means(group: Array, values: Array, weight: Array) -> Array:
    return _sums(group, weight[:, None] * values) / np.bincount(group, weight).clip(1e-300)[:, None]


def _limit(chance: float, noncentrality: float, n_groups: int, n_outputs: int) -> float:
    """The chi-squared statistic that only so much `chance` passes. Two classes make one test."""
    degrees, n_tests = n_groups - 1, n_outputs if n_outputs > 2 else 1
    return special.chndtrix(1 - chance / n_tests, degrees, min(noncentrality, 1e6))


def _multiple(errors: Array, predicted: Array, weight: Array) -> float:
    """What the centred predictions would have to be multiplied by, to fit y best."""
    return 1 + (weight * errors * predicted).sum() / ((weight * predicted**2).sum() or 1.0)


def _change(
    group: Array,
    errors: Array,
    predicted: Array,
    weight: Array,
    most: float,
    limit: Callable[..., float],
) -> float:
    """The variance of y that a column's effect explains beyond the model's, or 0 if by chance."""
    share = np.bincount(group, weight).clip(1e-300)[:, None]
    if len(share) < 2:
        return 0.0
    missed, learnt = (_means(group, values, weight) for values in (errors, predicted))
    # A model that understates the other effects, as a shallow forest does, may understate this one.
    others = _multiple(errors - missed[group], predicted - learnt[group], weight[:, None])
    multiple = np.clip(_multiple(missed, learnt, share), _LEAST_MULTIPLE, most * max(others, 1))
    missed -= (multiple - 1) * learnt
    # A group's own errors count where they are the larger, so that one outlier is no evidence.
    own = _sums(group, (weight[:, None] * errors) ** 2)
    noise = np.maximum(own, np.bincount(group, weight**2)[:, None] * (weight @ errors**2))
    statistics = ((share * missed) ** 2 / noise.clip(1e-300)).sum(axis=0)
    if statistics.max() <= limit(*missed.shape):
        return 0.0
    return float((share * missed**2 - noise / share).sum())
