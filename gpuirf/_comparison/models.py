"""The models of a comparison: the default ones, and fitting those of any library."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pandas as pd
from sklearn.base import clone, is_classifier

from gpuirf._data.frames import to_pandas
from gpuirf._estimators.model import MODELS, BaseModel, check_model
from gpuirf._evaluation.candidates import Candidate, fit_one
from gpuirf._evaluation.folds import Dataset
from gpuirf._evaluation.separate import parts_of, plain_like, with_parameters


def default_models(classifies: bool, ordered: bool | str, **settings: Any) -> dict[str, Any]:
    """Ours, and two that give the environments no weight in what they learn."""
    ours, forest, booster = (
        with_parameters(MODELS[name, classifies](random_state=0), **settings)
        for name in ("stable-ensemble", "invariant", "stable-boosting")
    )
    return {
        "stable ensemble": with_parameters(ours, ordered=ordered),
        "plain forest": plain_like(forest),
        "ordinary booster": with_parameters(plain_like(booster), ordered=False),
    }


def check_models(models: Any) -> tuple[dict[str, Any], bool]:
    """The models by their names as text, and whether they classify."""
    if not isinstance(models, Mapping) or not models or len({*map(str, models)}) < len(models):
        raise TypeError(
            f"models={models!r} is not valid. Pass a dict from different names to estimators, such "
            'as {"mine": LGBMClassifier(), "stable": StableEnsembleClassifier()}.'
        )
    kinds = {}
    for name, estimator in models.items():
        with naming(name, "cannot be compared"):
            kinds[is_classifier(clone(estimator))] = name
            if isinstance(estimator, BaseModel):
                check_model(estimator)
    if len(kinds) > 1:
        raise ValueError(
            f"The model {kinds[True]!r} is a classifier, and {kinds[False]!r} is not. Compare "
            "classifiers alone, or regressors alone."
        )
    return {str(name): estimator for name, estimator in models.items()}, True in kinds


def without_env_column(estimator: Any, column: str) -> Any:
    """A clone that is given `env`, where it would look for that column, which X no longer has."""
    params = estimator.get_params()
    own = [key for key in params if key.split("__")[-1] == "env_column" and params[key] == column]
    return clone(estimator).set_params(**dict.fromkeys(own))


def fit_model(estimator: Any, train: Dataset, test: Dataset) -> tuple[Any, Dataset]:
    """A fitted copy, and `test` as it reads it.

    It gets the table as it is. If it refuses text, as LightGBM does, it gets that as categories.
    """
    if _is_ours(estimator) or any(hasattr(part, "transform") for part in parts_of(estimator)):
        return fit_one(Candidate(estimator, None), train), test
    # On text in a Polars frame, LightGBM would end the process.
    train, test = (replace(data, X=to_pandas(data.X)) for data in (train, test))
    try:
        return fit_one(Candidate(estimator, None), train), test
    except (TypeError, ValueError):
        if not (dtypes := _categories_for_text(train.X, test.X)):
            raise
    train, test = (replace(data, X=data.X.astype(dtypes)) for data in (train, test))
    return fit_one(Candidate(estimator, None), train), test


def _categories_for_text(*tables: Any) -> dict[Any, pd.CategoricalDtype]:
    """The same for all the tables, as some libraries go by a category's code."""
    if not all(isinstance(table, pd.DataFrame) for table in tables):
        return {}
    return {
        name: pd.CategoricalDtype(pd.concat([table[name] for table in tables]).dropna().unique())
        for name, dtype in tables[0].dtypes.items()
        if dtype == "object" or isinstance(dtype, pd.StringDtype)
    }


@contextmanager
def naming(
    name: Any, what: str, estimator: Any = None, data: Dataset | None = None
) -> Iterator[None]:
    """Say which model an error is from and, given its rows, what may mend it."""
    try:
        yield
    except Exception as error:
        mend = "" if data is None or _is_ours(estimator) else _mend(str(error), to_pandas(data.X))
        cause = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
        raise ValueError(f"The model {name!r} {what}. {cause}.{mend}") from error


def _mend(message: str, X: Any) -> str:
    if "sample_weight" in message:
        return " Leave sample_weight out, or choose a model and a scoring that take it."
    steps = []
    if isinstance(X, pd.DataFrame):
        if other := [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]:
            steps.append(f"an encoder for the text, categories or dates in {other[:10]}")
        if gaps := X.columns[X.isna().any()].tolist():
            steps.append(f"a SimpleImputer for the gaps in {gaps[:10]}")
    elif "NaN" in message:
        steps.append("a SimpleImputer for the gaps")
    if not steps:
        return " Check its parameters and the scoring, or leave it out of models."
    return f" If it cannot read X as it is, put it in a Pipeline after {', and '.join(steps)}."


def _is_ours(estimator: Any) -> bool:
    return any(isinstance(part, BaseModel) for part in parts_of(estimator))
