"""Check fitted state that came from a file.

Prediction is compiled without bounds checks, so these are what stands between a bad file and a
crash or an endless loop. Each raises a ValueError that says what is wrong.
"""

import sys
from typing import Any

import numpy as np

from gpuirf._data.columns import CATEGORY, DATE, DURATION, NUMBER, Columns
from gpuirf._model.fitted import N_PERCENTILES, Boosting, Fitted, Profile, Selection
from gpuirf._model.forest import Forest
from gpuirf._model.links import links_for
from gpuirf._model.side_sums import LEVELS
from gpuirf._types import Array

_NODE_DTYPES = {
    "feature": np.int32,
    "threshold": np.float64,
    "missing_left": np.bool_,
    "left": np.int32,
    "score": np.float64,
    "weight": np.float64,
}
_ROUNDING = 1e-9


def require(holds: Any, problem: str) -> None:
    if not np.all(holds):
        raise ValueError(problem)


def check_columns(columns: Columns) -> None:
    names, kinds = columns.names, columns.kinds
    require(len(kinds) > 0, "it has no features")
    require(set(kinds) <= {NUMBER, DATE, DURATION, CATEGORY}, "a feature is of an unknown kind")
    require(names is None or len(names) == len(kinds), "the features' names and kinds do not match")
    require(
        set(columns.categories) == {j for j, kind in enumerate(kinds) if kind == CATEGORY},
        "the lists of categories do not match the categorical features",
    )
    for what, own in ("an ordered feature", columns.ordered), ("one with_gaps", columns.with_gaps):
        require(
            isinstance(own, tuple) and set(own) <= set(columns.categories),
            f"{what} is not categorical",
        )
    require(isinstance(columns.pools, dict), "its pools are not a dict")
    for j, (code, share) in columns.pools.items():
        listed = type(code) is int and 0 <= code < len(columns.categories.get(j, ()))
        require(listed and 0 < share <= 1, "a pool is not a category with a share of the rows")
    require(isinstance(columns.rankings, tuple), "its rankings are not a tuple")
    for j, ranks in columns.rankings:
        require(
            type(j) is int and j in columns.categories and j not in columns.ordered,
            "a ranking is not of a feature with unordered categories",
        )
        n = len(columns.categories[j]) + 1
        require(
            len(ranks) == n and all(type(rank) is int and 0 <= rank < n for rank in ranks),
            "a ranking does not give each category a rank",
        )
    for texts in [names or (), *columns.categories.values()]:
        require(all(isinstance(text, str) for text in texts), "a name or a category is not text")


def check_fitted(fitted: Fitted, n_features: int) -> None:
    require(fitted.backend in ("cpu", "cuda"), 'backend_ is neither "cpu" nor "cuda"')
    seed = fitted.seed
    require(type(seed) is int and 0 <= seed < 2**63, "seed_ is not an integer from 0 to 2**63 - 1")
    require(isinstance(fitted.reading, dict | None), "reading is not a dict")
    require(isinstance(fitted.penalty, float | None), "invariance_penalty_ is of the wrong type")
    _check_labels("envs_", fitted.envs)
    n_classes = 0
    if fitted.classes is not None:
        _check_labels("classes_", fitted.classes)
        n_classes = len(fitted.classes)
    _check_trees(fitted.forest, len(fitted.columns.sources), 0 if fitted.boosting else n_classes)
    if fitted.boosting:
        _check_boosting(fitted.boosting, fitted.forest.n_trees, n_classes)
    _check_further_sums(fitted, n_features, n_classes)
    if fitted.selection:
        _check_selection(fitted.selection, n_features)
    if fitted.profile:
        _check_profile(fitted.profile, n_features)
    if fitted.out_of_bag:
        score, values = fitted.out_of_bag
        require(isinstance(score, float), "oob_score_ is not a float")
        shape = (None, n_classes) if n_classes else (None,)
        _check_array("the out-of-bag prediction", values, np.float64, shape)


def _check_further_sums(fitted: Fitted, n_features: int, n_classes: int) -> None:
    known, aligned, spread, main = fitted.known, fitted.aligned, fitted.spread, fitted.boosting
    if not (known or aligned or spread):
        return
    require(main and main.weights, "only an ensemble has further sums of trees")
    assert main
    for side, width in (aligned, n_features), (spread, n_features + 1):
        if side:
            _check_trees(side.forest, width, 0)
            _check_boosting(main._replace(base_score=side.base), side.forest.n_trees, n_classes)
    if known:
        require(
            known.columns.kinds == (*fitted.columns.kinds, CATEGORY)
            and known.boosting
            and known.boosting.link == main.link
            and np.array_equal(known.classes, fitted.classes)  # type: ignore[arg-type]
            and bool(known.spread) == bool(spread),
            "its model of the known sites does not match it",
        )
    if aligned:
        _check_array("aligned/share", aligned.share, np.float64, (1,))
        require((aligned.share >= 0) & (aligned.share <= 1), "aligned/share lies outside 0 to 1")
        for name in "mean", "deviation":
            _check_array(f"aligned/{name}", getattr(aligned, name), np.float64, (n_features,))
            require(np.isfinite(getattr(aligned, name)), f"aligned/{name} is not finite")
        require(aligned.deviation >= 0, "aligned/deviation is below 0")
    if spread:
        _check_array("spread/centres", spread.centres, np.float64, (None,))
        _check_array("spread/ratios", spread.ratios, np.float64, (len(spread.centres), len(LEVELS)))
        _check_array("spread/floor", spread.floor, np.float64, (1,))
        require(spread.floor[0] in (0, -np.inf), "spread/floor is neither 0 nor -inf")
        rising = len(spread.centres) and (np.diff(spread.centres) > 0).all()
        require(rising and (np.diff(spread.ratios) >= 0).all(), "its quantiles do not rise")


def _check_selection(selection: Selection, n_features: int) -> None:
    _check_array("feature_instability_", selection.instability, np.float64, (n_features,))
    _check_array("features_kept_", selection.kept, np.bool_, (n_features,))
    _check_array("features_hedged_", selection.hedged, np.bool_, (n_features,))
    reasons = {} if selection.reasons is None else selection.reasons
    require(
        isinstance(reasons, dict) and all(isinstance(text, str) for text in reasons.values()),
        "drop_reasons_ is not a dict of texts",
    )


def _check_profile(profile: Profile, n_features: int) -> None:
    percentiles = profile.percentiles
    _check_array("profile_percentiles", percentiles, np.float64, (n_features, N_PERCENTILES))
    require(
        (percentiles[:, 1:] >= percentiles[:, :-1]).all(axis=1) | np.isnan(percentiles).all(axis=1),
        "a feature's percentiles do not rise",
    )
    for field, amounts in list(vars(profile).items())[1:]:
        _check_array(f"profile_{field}", amounts, np.float64, (n_features,))
        require(amounts >= 0, f"profile_{field} is not 0 or more")
    require(profile.missing <= 1, "profile_missing is above 1")


def _check_trees(forest: Forest, n_features: int, n_classes: int) -> None:
    """`n_classes` is 0 for regression."""
    start = forest.start
    _check_array("start", start, np.int64, (None,))
    require(len(start) > 1, "it has no trees")
    require(start[0] == 0 and (start[1:] > start[:-1]).all(), "start does not rise from 0")
    n_nodes = int(start[-1])
    for name, dtype in _NODE_DTYPES.items():
        _check_array(name, getattr(forest, name), dtype, (n_nodes,))
    _check_array("value", forest.value, np.float64, (n_nodes, n_classes or 1))
    inner, left_child = _check_layout(forest)
    _check_splits(forest, inner, n_features)

    weight, value = forest.weight, forest.value
    require((weight > 0) & (weight < np.inf), "a node's weight is not positive and finite")
    rest = weight[inner] - weight[left_child]
    require(
        np.abs(rest / 2 - weight[left_child + 1] / 2) <= _ROUNDING * weight[inner],
        "a node's weight is not the sum of its children's",
    )
    require(np.isfinite(value), "a node's value is not finite")
    if n_classes:
        require((value >= 0) & (value <= 1), "a class share lies outside 0 to 1")
        require(np.abs(value.sum(axis=1) - 1) <= _ROUNDING, "a node's shares do not add up to 1")


def _check_boosting(boosting: Boosting, n_trees: int, n_classes: int) -> None:
    n_outputs = n_classes if n_classes > 2 else 1
    _check_array("base_score_", boosting.base_score, np.float64, (n_outputs,))
    require(np.isfinite(boosting.base_score), "base_score_ is not finite")
    require(n_trees % n_outputs == 0, "its classes do not have equally many trees")
    require(
        type(boosting.link) is str and boosting.link in links_for(n_classes),
        f"the link {boosting.link!r} is not one of {links_for(n_classes)}",
    )
    require(type(boosting.ordered) is bool, "ordered_ is neither true nor false")
    require(type(boosting.nonnegative) is bool, "_nonnegative is neither true nor false")
    if (weights := boosting.weights) is None:
        settings = boosting.n_rounds, boosting.intercepts
        require(
            list(map(type, settings)) == [int, bool],
            "n_estimators_ or env_intercepts_ is of the wrong type",
        )
    else:
        require(
            isinstance(weights, dict)
            and all(isinstance(name, str) and isinstance(w, float) for name, w in weights.items())
            and np.isfinite(list(weights.values())).all(),
            "weights_ is not a dict from names to finite floats",
        )


def _check_layout(forest: Forest) -> tuple[Array, Array]:
    """Return the inner nodes and their left children, as indices into the whole forest.

    Breadth first, the children of a tree's i-th inner node are its nodes 2i + 1 and 2i + 2. If they
    also follow their parent and the tree ends with the last of them, every walk ends at a leaf.
    """
    inner = np.flatnonzero(forest.left != -1)
    inner_before = np.searchsorted(inner, forest.start)
    n_inner = np.diff(inner_before)
    require(forest.n_nodes == 2 * n_inner + 1, "a tree's size does not match its number of splits")
    rank = np.arange(len(inner)) - np.repeat(inner_before[:-1], n_inner)
    require(forest.left[inner] == 2 * rank + 1, "a tree is not in breadth-first order")
    left_child = np.repeat(forest.start[:-1], n_inner) + forest.left[inner]
    require(left_child > inner, "a node does not come before its children")
    return inner, left_child


def _check_splits(forest: Forest, inner: Array, n_features: int) -> None:
    feature = forest.feature[inner]
    require((feature >= 0) & (feature < n_features), "a split names a feature that does not exist")
    require(~np.isnan(forest.threshold), "a threshold is NaN")
    require(forest.missing_left.view(np.uint8) <= 1, "missing_left holds more than 0 and 1")
    blank = (forest.feature == -1) & (forest.threshold == 0) & (forest.score == 0)
    require((blank & ~forest.missing_left)[forest.left == -1], "a leaf holds a split")


def _check_array(name: str, array: Any, dtype: Any, shape: tuple[int | None, ...]) -> None:
    """None in `shape` stands for any length."""
    require(isinstance(array, np.ndarray), f"{name} is not an array")
    require(array.dtype == dtype, f"{name} has the dtype {array.dtype}, not {np.dtype(dtype)}")
    require(
        array.ndim == len(shape)
        and all(n in (None, found) for n, found in zip(shape, array.shape, strict=True)),
        f"{name} has the shape {array.shape}, which does not match the rest of the model",
    )


def _check_labels(name: str, labels: Any) -> None:
    require(
        isinstance(labels, np.ndarray) and labels.ndim == 1 and len(labels) > 0,
        f"{name} is not a list of labels",
    )
    if labels.dtype.kind == "U":
        characters = np.frombuffer(labels.tobytes(), f"{labels.dtype.byteorder}u4")
        require(characters <= sys.maxunicode, f"{name} is not valid text")
