"""Fit one candidate: a model of ours from a training set, and any other by its own `fit`."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from gpuirf._data.frames import to_pandas
from gpuirf._estimators.model import BaseModel, fit_together, is_ours
from gpuirf._estimators.parameters import seed_from

from .baseline import Baseline
from .folds import Dataset


class Candidate(NamedTuple):
    estimator: Any  # unfitted
    seed: int | None = None  # stands in for its `random_state`; a model of ours always has one
    name: str | None = None  # in a comparison, where an error must say which model it is from
    # The user did not ask for it, so it gives no warning, and only the last split is scored.
    internal: bool = False

    @staticmethod
    def named(name: str, estimator: Any) -> "Candidate":
        model = clone(estimator)
        seed = seed_from(model.random_state) if isinstance(model, BaseModel) else None
        return Candidate(model, seed, name)


def fit_one(candidate: Candidate, train: Dataset) -> Any:
    """A fitted copy."""
    estimator, seed = candidate.estimator, candidate.seed
    if seed is None or not is_ours(estimator):
        env = train.declared_env if env_column_of(estimator) is None else None
        return fit_separately(estimator, seed, train.X, train.y, train.weight, env)
    [(_, model)] = fit_together([estimator], train.prepare(estimator._data_settings()), seed)
    return model


def fit_for(candidate: Candidate, train: Dataset, test: Dataset) -> tuple[Any, Dataset, Dataset]:
    """A fitted copy, and both sets as it reads them.

    In a comparison, a bare estimator that refuses text, as LightGBM does, gets it as categories.
    """
    parts = parts_of(candidate.estimator)
    if candidate.name and not any(
        isinstance(p, BaseModel) or hasattr(p, "transform") for p in parts
    ):
        # On text in a Polars frame, LightGBM would end the process.
        train, test = (replace(data, X=to_pandas(data.X)) for data in (train, test))
        try:
            return fit_one(candidate, train), train, test
        except (TypeError, ValueError):
            if not (dtypes := _categories_for_text(train.X, test.X)):
                raise
        train, test = (replace(data, X=data.X.astype(dtypes)) for data in (train, test))
    return fit_one(candidate, train), train, test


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


def ours_among(estimators: Iterable[Any]) -> list[BaseModel]:
    """The models of this package, alone or inside others."""
    return [part for own in estimators for part in parts_of(own) if isinstance(part, BaseModel)]


def env_column_of(estimator: Any) -> Any:
    """The `env_column` of an estimator, or of one inside it."""
    columns = (getattr(part, "env_column", None) for part in parts_of(estimator))
    return next((column for column in columns if column is not None), None)


@contextmanager
def naming(candidate: Candidate, what: str, data: Dataset | None = None) -> Iterator[None]:
    """Say which model an error is from and, given its rows, what may mend it."""
    try:
        yield
    except Exception as error:
        if candidate.name is None:
            raise
        model = candidate.estimator
        mend = _mend(model, data) if data and not ours_among([model]) else ""
        cause = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
        raise ValueError(f"The model {candidate.name!r} {what}. {cause}.{mend}") from error


def _mend(estimator: Any, data: Dataset) -> str:
    if isinstance(estimator, Baseline):
        return " Choose another scoring."
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if data.weight is not None and not has_fit_parameter(last, "sample_weight"):
        return " Leave sample_weight out, or choose a model that takes it."
    steps, X = [], to_pandas(data.X)
    if isinstance(X, pd.DataFrame | np.ndarray) and X.ndim == 2:
        X = pd.DataFrame(X)
        if other := [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]:
            steps.append(f"an encoder for the text, categories or dates in {other[:10]}")
        if missing := X.columns[X.isna().any()].tolist():
            steps.append(f"a SimpleImputer for the missing values in {missing[:10]}")
    if not steps:
        return " Check its parameters and the scoring, or leave it out of models."
    return f" If it cannot read X as it is, put it in a Pipeline after {', and '.join(steps)}."


def _categories_for_text(*tables: Any) -> dict[Any, pd.CategoricalDtype]:
    """The same for all the tables, as some libraries go by a category's code."""
    if not all(isinstance(table, pd.DataFrame) for table in tables):
        return {}
    return {
        name: pd.CategoricalDtype(pd.concat([table[name] for table in tables]).dropna().unique())
        for name, dtype in tables[0].dtypes.items()
        if dtype == "object" or isinstance(dtype, pd.StringDtype)
    }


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
