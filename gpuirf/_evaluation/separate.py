"""Fit any estimator by its own `fit`: the route for all that cannot share growth."""

import inspect
from typing import Any

from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter


def fit_separately(
    estimator: Any, seed: int | None, X: Any, y: Any, sample_weight: Any, env: Any
) -> Any:
    """A fitted clone. A `seed` stands in for its `random_state`."""
    model = clone(estimator) if seed is None else with_parameters(estimator, random_state=seed)
    given = {} if env is None else dict.fromkeys(_names_for_env(model), env)
    if sample_weight is not None:
        given[_name_for_weights(model)] = sample_weight
    model.fit(X, y, **given)
    return model


def with_parameters(estimator: Any, **params: Any) -> Any:
    """A clone with those of `params` that it has."""
    known = estimator.get_params(deep=False)
    return clone(estimator).set_params(**{k: v for k, v in params.items() if k in known})


def plain_like(model: Any) -> Any:
    """One of our forests or boosters, without all that it does about environments."""
    off = {"invariance_penalty": 0.0, "max_instability": None, "env_intercepts": False}
    return with_parameters(model, min_samples_env=0, **off)


def parts_of(estimator: Any) -> list[Any]:
    """An estimator, and all those inside it, as in a pipeline."""
    params = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return [estimator, *(value for value in params.values() if hasattr(value, "fit"))]


def env_column_of(estimator: Any) -> Any:
    """The `env_column` of an estimator, or of one inside it."""
    columns = (getattr(part, "env_column", None) for part in parts_of(estimator))
    return next((column for column in columns if column is not None), None)


def _names_for_env(estimator: Any) -> list[str]:
    """The arguments of `fit` that take the environments to each estimator that wants them."""
    if get_config()["enable_metadata_routing"]:
        routed = get_routing_for_object(estimator).consumes("fit", ["env"])
        return ["env"] if routed or hasattr(estimator, "env_column") else []
    if isinstance(estimator, Pipeline):
        steps = [(name, step) for name, step in estimator.steps if hasattr(step, "fit")]
        return [f"{name}__{inner}" for name, step in steps for inner in _names_for_env(step)]
    if has_fit_parameter(estimator, "env") or hasattr(estimator, "env_column"):
        return ["env"]
    if not inspect.getfullargspec(inspect.unwrap(estimator.fit)).varkw:
        return []
    # A wrapper, such as CalibratedClassifierCV, hands such arguments on.
    inside = (v for v in estimator.get_params(deep=False).values() if hasattr(v, "fit"))
    return [name for inner in inside for name in _names_for_env(inner)]


def _name_for_weights(estimator: Any) -> str:
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return f"{name}__{_name_for_weights(last)}"
    return "sample_weight"
