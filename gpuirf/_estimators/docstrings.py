"""The parts of the estimators' docstrings that they share."""

import inspect
import textwrap
from typing import Any, TypeVar

T = TypeVar("T")

_PARAMETERS = {
    "n_estimators": ("int", "The number of trees."),
    "invariance_penalty": ("float", "The weight of the loss for differing between environments."),
    "max_instability": (
        "float or None",
        "Features whose `feature_instability_` reaches this are dropped, if a trial on held-out "
        "environments supports that. None keeps them all.",
    ),
    "env_criterion": ('{"max", "mean"}', "How the environments' impurities are combined."),
    "max_depth": ("int or None", "None grows until no split is allowed."),
    "max_features": (
        'int, float, {"sqrt", "log2"} or None',
        "Features tried at each node: a count, a share, or None for all.",
    ),
    "min_samples_split": (
        "int or float",
        "The fewest drawn rows in a node that splits, or a share of all rows.",
    ),
    "min_weight_fraction_leaf": ("float", "The least share of the total weight in a child."),
    "min_samples_leaf": (
        "int or float",
        "The fewest drawn rows in a child, or a share of all rows.",
    ),
    "min_samples_env": (
        "int",
        "The fewest drawn rows that each child needs of every environment in the node. "
        "0 turns this rule off.",
    ),
    "min_impurity_decrease": (
        "float",
        "The least decrease in impurity, inside each environment and weighted by the node's share "
        'of it, that a split needs on average (in every environment, for env_criterion="max").',
    ),
    "max_bins": ("int", "Quantile bins per feature, from 2 to 255. Missing values get one more."),
    "bootstrap": (
        "bool",
        "Whether each tree draws rows with replacement, inside each environment.",
    ),
    "max_samples": (
        "int, float or None",
        "Rows drawn per tree: a count, a share, or None for all.",
    ),
    "oob_score": (
        "bool or callable",
        "Whether to score the out-of-bag rows: by accuracy, R², or ``metric(y_true, y_pred)``.",
    ),
    "warm_start": ("bool", "Whether `fit` keeps the trees grown so far and adds more."),
    "class_weight": (
        'dict, {"balanced", "balanced_subsample"} or None',
        "Multiplies the sample weights, by class.",
    ),
    "env_column": (
        "str or None",
        "The column of a data frame that holds the environments. It is then no feature, and is "
        "optional at prediction.",
    ),
    "backend": (
        '{"auto", "cuda", "cpu"}',
        'Both grow the same trees. "auto" takes a GPU if one works; `cuda_status` says why.',
    ),
    "n_jobs": ("int or None", "Threads on the CPU backend. -1 takes every core, and None one."),
    "random_state": ("int, RandomState, Generator or None", "Reduced to one integer, `seed_`."),
    "verbose": ("int", "Above 0, `fit` shows a progress bar."),
    "monotonic_cst": (
        "list, dict or None",
        "1 where the prediction may only rise with a feature, -1 where it may only fall, and 0 "
        "where it is free: one for each feature, or a dict by column name. A classifier needs two "
        "classes, and constrains the probability of the second.",
    ),
    "criterion": ("str", "The impurity, by scikit-learn's name. Only the default is supported."),
}

_ATTRIBUTES = {
    "envs_": ("ndarray", "The environments seen at fit, sorted."),
    "backend_": ('{"cuda", "cpu"}', "The backend that grew the trees."),
    "seed_": ("int", "Pass it as `random_state` to repeat the fit."),
    "feature_importances_": ("ndarray", "Each feature's share of the decrease in impurity."),
    "n_nodes_": ("ndarray", "The number of nodes in each tree."),
    "n_features_in_": ("int", "The number of features, without `env_column`."),
    "feature_names_in_": ("ndarray", "Their names, if X was a data frame with text names."),
    "oob_score_": ("float", "With `oob_score` only."),
}
_OF_CLASSIFIERS = {
    "classes_": ("ndarray", "The class labels, sorted."),
    "oob_decision_function_": ("ndarray", "Out-of-bag class shares, with `oob_score` only."),
}
_OF_REGRESSORS = {"oob_prediction_": ("ndarray", "Out-of-bag predictions, with `oob_score` only.")}
_OF_STABLE_FORESTS = {
    "feature_instability_": (
        "ndarray",
        "How much of each feature's effect in the other environments is gone in its weakest one. "
        "It is 0 unless the effects differ far beyond chance, and above 1 if one is reversed.",
    ),
    "features_kept_": ("ndarray of bool", "Which features the trees may split on."),
    "drop_reasons_": ("dict", "Why each dropped feature went, by its name or else its position."),
}

# What a booster has beside the above, or says otherwise.
_BOOSTER_PARAMETERS = {
    "n_estimators": ('int or "auto"', 'The number of rounds. "auto" asks held-out environments.'),
    "learning_rate": ("float", "The share of Newton's step that a round takes."),
    "trees_per_round": (
        "int",
        "Trees that are averaged in a round, for each class if there are more than two.",
    ),
    "invariance_penalty": (
        'float or "auto"',
        "The weight of the loss for differing between environments. At 0 the splits ignore them. "
        '"auto" asks held-out environments or, for the directional rule, puts direction first.',
    ),
    "env_intercepts": (
        'bool or "auto"',
        "Whether each training environment has an intercept, so that trees learn only from "
        'differences within them. Predictions use none. "auto" asks held-out environments '
        'if `invariance_penalty` is "auto" too, and is otherwise False.',
    ),
    "split_rule": (
        '{"stable", "directional"}',
        "The stable forest's loss, or the share of environments that do not agree on a direction.",
    ),
    "min_child_weight": (
        'float or "auto"',
        "The least sum of Hessians in a child: its weight in regression, and a quarter of that at "
        'even odds. "auto" is that of 20 such rows, or less on a very small table.',
    ),
    "class_weight": ('dict, "balanced" or None', "Multiplies the sample weights, by class."),
}
_OF_BOOSTERS = {
    "feature_importances_": ("ndarray", "Each feature's share of the gain of all splits."),
    "n_estimators_": ("int", "The number of rounds."),
    "invariance_penalty_": ("float", "The penalty that was used."),
    "env_intercepts_": ("bool", "Whether the environments had intercepts."),
    "base_score_": ("ndarray", "What the leaves are added to, for each output."),
}

_EXAMPLE = """\
Examples
--------
>>> from gpuirf import {name}, datasets
>>> train, holdout = datasets.make_{task}_task(500, random_state=0)
>>> model = {name}(10, random_state=0).fit(train.X, train.y, env=train.env)
>>> model.predict(holdout.X).shape
(500,)
"""


def documented(forest: type[T]) -> type[T]:
    """Complete an estimator's docstring from its signature."""
    arguments = inspect.signature(forest).parameters
    boosts = "learning_rate" in arguments
    known = _PARAMETERS | (_BOOSTER_PARAMETERS if boosts else {})
    parameters = {
        name: (f"{known[name][0]}, default={argument.default!r}", known[name][1])
        for name, argument in arguments.items()
    }
    classifies = "class_weight" in arguments
    attributes = _ATTRIBUTES | (_OF_CLASSIFIERS if classifies else _OF_REGRESSORS)
    if "max_instability" in arguments:
        attributes |= _OF_STABLE_FORESTS
    if boosts:
        attributes = {k: v for k, v in (attributes | _OF_BOOSTERS).items() if "oob_" not in k}
    task = "classification" if classifies else "regression"
    forest.__doc__ = "\n\n".join(
        [
            inspect.cleandoc(forest.__doc__ or ""),
            _section("Parameters", parameters),
            _section("Attributes", attributes),
            _EXAMPLE.format(name=forest.__name__, task=task),
        ]
    )
    return forest


def _section(title: str, items: dict[str, Any]) -> str:
    lines = [title, "-" * len(title)]
    for name, (kind, text) in items.items():
        lines += [f"{name} : {kind}", textwrap.indent(textwrap.fill(text, 92), "    ")]
    return "\n".join(lines)
