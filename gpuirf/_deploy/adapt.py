"""`gpuirf.adapt`: check the rows, and hand each kind of model to its method."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from gpuirf._backends.choice import choose_backend
from gpuirf._data.vectors import as_vector, check_targets, check_weights, class_indices
from gpuirf._estimators.model import BaseModel, check_model
from gpuirf._model.forest import Forest
from gpuirf._model.links import LOG, inverse_link
from gpuirf._model.side_sums import Spread
from gpuirf._training.boosting import TreeSum, add_up
from gpuirf._training.losses import Loss, Quantile, SquaredError, log_loss, regression_loss
from gpuirf._training.planning import monotonic_directions
from gpuirf._training.sampling import has_few_values
from gpuirf._training.spread import quantiles_of
from gpuirf._types import Array
from gpuirf._warnings import warn

from .adaptation import Adaptation, NewRows, TreeGrower, adapt_shares

Model = TypeVar("Model", bound=BaseModel)
_TELLING_ROWS = 30  # so many of a site's rows count as much as what the model knew before


def adapt(model: Model, X: Any, y: Any = None, sample_weight: Any = None) -> Model:
    """Return a copy of a model for one new site or period, from some of its rows.

    With labels, the model's level is moved, its scores are rescaled, and a few trees are added for
    what it still misses. Each step goes only as far as the rows show beyond chance. So ten rows
    change little unless the site plainly differs, and hundreds can change much.

    Without labels, an ensemble that was fitted with ``align_envs=True`` learns where the site's
    columns lie, and allows for that as far as it helped in held-out environments.

    Parameters
    ----------
    model : fitted gpuirf estimator
        A forest, a booster or an ensemble. It is left as it is.
    X : table of shape (n_samples, n_features)
        As `predict` takes it. Draw the rows at random from those that the copy is to predict: if
        they are picked by their outcome, it learns that bias.
    y : array-like of shape (n_samples,), default=None
        A classifier's may lack some of its classes, but hold no new one.
    sample_weight : array-like of shape (n_samples,), default=None
        Relative weights, or exposures. The strength of the evidence is judged from the rows, so
        doubling every weight changes nothing. Copies of a row count as one heavier row. Rows of
        weight 0 are dropped.

    Returns
    -------
    estimator
        Of the same class and parameters, for that site alone. It keeps the model's loss, quantile,
        class weights and monotonic constraints, and uses no feature that the model dropped. It may
        have more trees than `n_estimators`, and has no out-of-bag scores.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuirf import StableForestRegressor
    >>> X, site = np.linspace(0, 1, 200)[:, None], np.arange(200) % 2
    >>> model = StableForestRegressor(10, random_state=0).fit(X, X[:, 0], env=site)
    >>> local = adapt(model, X[::10], X[::10, 0] + 5)
    >>> local.predict([[0.5]]).round(1)
    array([5.5])
    """
    check_model(model)
    check_is_fitted(model)
    if y is None:
        return _aligned(model, X, sample_weight)
    fitted, rows, loss = model._fitted, _read_rows(model, X, y, sample_weight), _loss_of(model)
    if fitted.boosting and fitted.boosting.link == LOG and isinstance(loss, Quantile):
        if rows.y.min() <= 0:
            raise ValueError(
                f"y holds {rows.y.min():g}, but this quantile was fitted to the logarithms of "
                "positive targets. Mend those rows, or fit again with some like them."
            )
        rows = rows._replace(y=np.log(rows.y))
    elif fitted.boosting and fitted.boosting.link != loss.link:
        raise ValueError(
            "The model's loss has been changed since it was fitted. Set it back, or fit it again."
        )
    adapted = copy.deepcopy(model)._amend(out_of_bag=None, known=None, aligned=None)
    if reason := _nothing_to_learn(model, loss, rows):
        warn(f"{reason}, so the copy predicts as the model does. Pass more rows.")
        return adapted

    forest, boosting = fitted.forest, fitted.boosting
    kept = fitted.selection.kept if fitted.selection else np.ones(model.n_features_in_, bool)
    n_classes = len(model.classes_) if model._classifies else 0
    directions = monotonic_directions(model.monotonic_cst, model._columns, n_classes)
    rng = np.random.default_rng(fitted.seed)
    grower = TreeGrower(rows.X, np.flatnonzero(kept), directions, model.n_jobs, rng)
    backend = choose_backend("cpu", model.n_jobs)

    def predict(trees: Forest) -> Array:
        return backend.predict(trees, rows.X)

    if boosting:
        base = boosting.base_score
        sums = np.hstack([part.n_trees * predict(part) for part in forest.parts(len(base))])
        adaptation = Adaptation(forest, base, base + sums, loss, rows)
        forest, base = adaptation.run(grower)
        nonnegative = boosting.nonnegative and bool(rows.y.min() >= 0)
        boosting = boosting._replace(base_score=base, nonnegative=nonnegative)
        mean = inverse_link(loss.link, adaptation.scores)[:, 0]
        spread = fitted.spread and _spread_at_the_site(model, fitted.spread, rows, mean)
        return adapted._amend(forest=forest, boosting=boosting, spread=spread)
    if n_classes:
        return adapted._amend(forest=adapt_shares(forest, predict, rows, grower))
    return adapted._amend(forest=_adapt_means(forest, predict, rows, grower))


def _aligned(model: Any, X: Any, sample_weight: Any) -> Any:
    fitted = model._fitted
    if not (fitted.aligned or getattr(model, "align_envs", False)):
        raise ValueError(
            "Without y, adapt needs an ensemble that was fitted with align_envs=True. Pass the "
            "rows' targets, or fit such an ensemble."
        )
    matrix = model.encode(X)
    if sample_weight is not None:
        matrix = matrix[check_weights(sample_weight, len(matrix)) > 0]
    adapted = copy.deepcopy(model)._amend(known=None, aligned=None)
    if (aligned := fitted.aligned) is None:
        warn(
            "The model has no aligned members, so the copy predicts as it does. They need numeric "
            "columns and two or more training environments, and an adapted copy keeps none."
        )
        return adapted
    matrix = matrix[~pd.DataFrame(matrix).duplicated().to_numpy()]
    if not (share := aligned.share[0] * len(matrix) / (len(matrix) + _TELLING_ROWS)):
        return adapted
    main = TreeSum(fitted.boosting.base_score, fitted.forest)
    total = add_up([main, TreeSum(aligned.base, aligned.for_rows(matrix))], [1 - share, share])
    boosting = fitted.boosting._replace(base_score=total.base)
    return adapted._amend(forest=total.forest, boosting=boosting)


def _spread_at_the_site(model: Any, spread: Spread, rows: NewRows, mean: Array) -> Spread:
    """A few rows can show that the errors are larger or smaller. Their shape takes more."""
    ratios = (rows.y - mean) / model._error_sizes(rows.X, mean)
    n = rows.weight.sum() ** 2 / (rows.weight**2).sum()
    usual = np.abs(spread.at(np.linspace(0.01, 0.99, 50))).mean()
    larger = np.average(np.abs(ratios), weights=rows.weight) / usual if usual else 1.0
    rescaled, trust = spread.ratios * larger ** (n / (n + 5)), n / (n + _TELLING_ROWS)
    return replace(
        spread,
        ratios=(1 - trust) * rescaled + trust * quantiles_of(ratios, rows.weight),
        floor=spread.floor if rows.y.min() >= 0 else np.array([-np.inf]),
    )


def _adapt_means(
    forest: Forest, predict: Callable[[Forest], Array], rows: NewRows, grower: TreeGrower
) -> Forest:
    """A forest of means is the sum of its trees' departures from their mean, over their number."""
    base = forest.value[forest.start[:-1]].mean(axis=0)
    terms = replace(forest, value=(forest.value - base) / forest.n_trees)
    terms, base = Adaptation(terms, base, predict(forest), SquaredError(), rows).run(grower)
    return replace(terms, value=base + terms.n_trees * terms.value)


def _read_rows(model: BaseModel, X: Any, y: Any, sample_weight: Any) -> NewRows:
    matrix = model.encode(X)
    y = as_vector(y, "y", len(matrix))
    weight = np.ones(len(y)) if sample_weight is None else check_weights(sample_weight, len(y))
    matrix, y, weight = (values[weight > 0] for values in (matrix, y, weight))
    if model._classifies:
        y = class_indices(y, model.classes_)
        weight = weight * _class_weights(model, y, weight)[y]
        if not weight.any():
            raise ValueError(
                "The model's class_weight is 0 for every class in y. Pass rows of other classes."
            )
        matrix, y, weight = (values[weight > 0] for values in (matrix, y, weight))
    else:
        y = check_targets(y)
    of_x = pd.util.hash_pandas_object(pd.DataFrame(matrix), index=False).to_numpy()
    row = pd.MultiIndex.from_arrays([of_x, y]).factorize()[0]
    first, total = np.unique(row, return_index=True)[1], np.bincount(row, weight)
    if not has_few_values(of_x[first], total):
        matrix, y, weight = matrix[first], y[first], total
    return NewRows(matrix, y, weight / weight.mean())


def _class_weights(model: Any, y: Array, weight: Array) -> Array:
    if isinstance(model.class_weight, str):
        totals = np.bincount(y, weight)
        return np.divide(1.0, totals, out=np.zeros_like(totals), where=totals > 0)
    given: Mapping[Any, float] = model.class_weight or {}
    return np.array([given.get(label, 1.0) for label in model.classes_.tolist()], np.float64)


def _loss_of(model: Any) -> Loss:
    if model._classifies:
        return log_loss(len(model.classes_))
    names = "quantile", "tweedie_power"
    options = {name: getattr(model, name) for name in names if hasattr(model, name)}
    return regression_loss(getattr(model, "loss", "squared_error"), **options)


def _nothing_to_learn(model: Any, loss: Loss, rows: NewRows) -> str | None:
    """Why rows that are in order can still say nothing of how far the model is off."""
    if loss.link == LOG:
        loss.check_target(np.append(rows.y, 1.0))  # which would refuse rows that are all 0
        if not rows.y.any():
            return "y is 0 in every row, which does not show how rare other values are"
    if isinstance(getattr(model, "class_weight", None), str) and not np.ptp(rows.y):
        return f'y holds one class, and class_weight="{model.class_weight}" needs two to balance'
    return None
