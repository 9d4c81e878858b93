"""The parts of the estimators' docstrings that they share."""

import inspect
import textwrap
from typing import Any, TypeVar

from .model import BaseModel

T = TypeVar("T", bound=BaseModel)

_PARAMETERS = {
    "n_estimators": ("int", "The number of trees."),
    "invariance_penalty": ("float", "The weight of a split's disagreement between environments."),
    "max_instability": (
        "float or None",
        "Features whose `feature_instability_` reaches this are tried on held-out environments, "
        "and then dropped, hedged or kept. None keeps them all.",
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
        'Both grow the same trees. "auto" takes a GPU if one works, unless the table is small. '
        "`cuda_status` says whether one works.",
    ),
    "n_jobs": (
        "int or None",
        "Threads on the CPU. -1 takes the cores that the process may use, but no more than "
        "OMP_NUM_THREADS, NUMBA_NUM_THREADS or threadpoolctl allow. None is one.",
    ),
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
    "envs_": ("ndarray", "The environments seen at fit, sorted. One of under 5 rows is None."),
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
_OF_STABLE_MODELS = {
    "feature_instability_": (
        "ndarray",
        "How much of each feature's effect in the other environments is gone in its weakest one. "
        "It is 0 unless the effects differ far beyond chance, and above 1 if one is reversed.",
    ),
    "features_kept_": ("ndarray of bool", "Which features the trees may split on."),
    "features_hedged_": ("ndarray of bool", "Those in doubt, which only part of the model uses."),
    "drop_reasons_": ("dict", "Why each dropped feature went, by its name or else its position."),
}

_CHOSEN_PENALTY = (
    'float or "auto"',
    "The weight of a split's disagreement between environments. "
    '"auto" takes the one that does best in the worst held-out environment. That needs three '
    "environments, so with two it is the published 1.",
)

# What a sum of trees has beside the above, or says otherwise.
_SUM_PARAMETERS = {
    "n_estimators": ('int or "auto"', 'The number of rounds. "auto" asks held-out environments.'),
    "learning_rate": ("float", "The share of Newton's step that a round takes."),
    "trees_per_round": (
        "int",
        "Trees that are averaged in a round, for each class if there are more than two.",
    ),
    "invariance_penalty": (
        'float or "auto"',
        "The weight of a split's disagreement between environments. At 0 the splits ignore them. "
        '"auto" asks held-out environments or, for the directional rule, puts direction first.',
    ),
    "env_intercepts": (
        'bool or "auto"',
        "Whether each training environment has an intercept, so that trees learn only from "
        "differences within them. A few last rounds then learn what the features say about the "
        'levels, if that helps. Predictions use no intercept. "auto" asks held-out environments '
        'if `invariance_penalty` is "auto" too, and is otherwise False.',
    ),
    "split_rule": (
        '{"stable", "directional"}',
        "The stable forest's rule, or the share of environments that do not agree on a direction.",
    ),
    "max_features": (
        'int, float, {"auto", "sqrt", "log2"} or None',
        'Features tried at each node: a count, a share, or None for all. "auto" is 0.3 for '
        "classes, 0.5 in regression, and all under the directional rule.",
    ),
    "min_child_weight": (
        'float or "auto"',
        "The least sum of Hessians in a child: its weight in regression, and a quarter of that at "
        'even odds. "auto" is that of 20 such rows, or less on a very small table.',
    ),
    "class_weight": ('dict, "balanced" or None', "Multiplies the sample weights, by class."),
    "ordered": (
        'bool or "auto"',
        "Whether the environments are periods. If so, every choice is judged on periods after "
        'those trained on, and the model predicts for the period after the last. "auto" is True '
        "for dates, years, ordered categories and text such as 2024-03. Other numbers need True.",
    ),
    "gap": (
        "int",
        "The periods that the inner folds leave out between training and validation. If the target "
        "looks h periods ahead, pass h, or neighbours give each other away. It implies `ordered`.",
    ),
    "loss": (
        '{"squared_error", "absolute_error", "poisson", "gamma", "tweedie", "quantile"}',
        "The Poisson, gamma and Tweedie losses have a log link, and predict nothing below 0. For "
        "a rate, pass counts / exposure as y, and the exposure as `sample_weight`.",
    ),
    "quantile": (
        "float or None",
        'The level, between 0 and 1, for loss="quantile". The fit moves it outward until it holds '
        "on held-out environments.",
    ),
    "tweedie_power": ("float", 'From 1 (Poisson) to 2 (gamma), for loss="tweedie".'),
}
_ENSEMBLE_PARAMETERS = {
    "known_envs": (
        "bool",
        "Whether to fit a second model that knows the training environments apart. A row of one of "
        "them then gets its prediction, if you pass `env` to `predict` or X holds `env_column`. "
        "Scores and searches see the sites only through `env_column`. That model uses every "
        "column, and names the environments.",
    ),
    "align_envs": (
        "bool",
        "Whether to fit further members on columns standardised within each environment, so that "
        "`gpuirf.adapt` needs no labels. The model's own predictions stay the same.",
    ),
    "loss": ('{"squared_error", "poisson", "gamma", "tweedie"}', _SUM_PARAMETERS["loss"][1]),
    "verbose": (
        'int or "auto"',
        'Above 0, `fit` shows a progress bar. With "auto", a long fit shows one in a terminal.',
    ),
}
_OF_SUMS = {
    "feature_importances_": ("ndarray", "Each feature's share of the gain of all splits."),
    "base_score_": ("ndarray", "What the leaves are added to, for each output."),
    "ordered_": (
        "bool",
        "Whether the environments were taken as periods, in the order of `envs_`.",
    ),
}
_OF_BOOSTERS = {
    "n_estimators_": ("int", "The number of rounds."),
    "env_intercepts_": ("bool", "Whether the environments had intercepts."),
}
_OF_ENSEMBLES = {
    "weights_": (
        "dict",
        "Each member's weight, by name. They add up to 1, and may be negative in time.",
    )
}

_EXAMPLE = """\
Examples
--------
>>> from gpuirf import {name}, datasets
>>> train, holdout = datasets.make_{task}_task(500, random_state=0)
>>> model = {name}({size}random_state=0).fit(train.X, train.y, env=train.env)
>>> model.predict(holdout.X).shape
(500,)
"""


def documented(model: type[T]) -> type[T]:
    """Complete an estimator's docstring from its signature and its kind."""
    kind, classifies = model._kind, model._classifies
    known = _PARAMETERS.copy()
    attributes = _ATTRIBUTES | (_OF_CLASSIFIERS if classifies else _OF_REGRESSORS)
    if kind.chooses_penalty:
        attributes["invariance_penalty_"] = ("float", "The penalty that was used.")
        known["invariance_penalty"] = _CHOSEN_PENALTY
    if kind.stable:
        attributes |= _OF_STABLE_MODELS
    if kind.sums_trees:
        known |= _SUM_PARAMETERS | (_ENSEMBLE_PARAMETERS if kind.has_members else {})
        attributes |= _OF_SUMS | (_OF_ENSEMBLES if kind.has_members else _OF_BOOSTERS)
        attributes = {name: text for name, text in attributes.items() if "oob_" not in name}
    parameters = {
        name: (f"{known[name][0]}, default={argument.default!r}", known[name][1])
        for name, argument in inspect.signature(model).parameters.items()
    }
    task = "classification" if classifies else "regression"
    size = "" if kind.has_members else "10, "
    model.__doc__ = "\n\n".join(
        [
            inspect.cleandoc(model.__doc__ or ""),
            _section("Parameters", parameters),
            _section("Attributes", attributes),
            _EXAMPLE.format(name=model.__name__, task=task, size=size),
        ]
    )
    return model


def _section(title: str, items: dict[str, Any]) -> str:
    lines = [title, "-" * len(title)]
    for name, (kind, text) in items.items():
        lines += [f"{name} : {kind}", textwrap.indent(textwrap.fill(text, 92), "    ")]
    return "\n".join(lines)
