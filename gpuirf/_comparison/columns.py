"""What a page says of the columns. It costs fits, so it is worked out only for a page."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from gpuirf._data.vectors import CLASSIFICATION, REGRESSION
from gpuirf._estimators.model import BaseModel
from gpuirf._evaluation.separate import env_column_of
from gpuirf._explain.instability import InstabilityReport, instability_report
from gpuirf._warnings import warn
from gpuirf.inspection import importances_by_env

from .folds import HeldOut
from .models import fit_model

# Columns are shuffled in a sample of the largest environments that were scored.
_MOST_FOLDS, _MOST_ENVS, _MOST_ROWS = 3, 6, 2000
# By feature, the mean fall in score; and the report. None if it cannot be had.
Findings = tuple[pd.Series | None, InstabilityReport | None]


def study_columns(estimator: Any, held: HeldOut, scores: pd.DataFrame, scoring: Any) -> Findings:
    """`scores` are the estimator's own."""
    found: list[Any] = []
    for study in (_importances, _instability):
        try:
            with warnings.catch_warnings(action="ignore"):  # the comparison has given them
                found.append(study(estimator, held, scores, scoring))
        except (TypeError, ValueError) as error:  # as for a single environment, or no table
            # An error may quote a row, so its text goes to the user and never on the page.
            warn(f"The page leaves out a section on the columns. {error}")
            found.append(None)
    return found[0], found[1]


def _importances(estimator: Any, held: HeldOut, scores: pd.DataFrame, scoring: Any) -> pd.Series:
    largest = scores.nlargest(_MOST_ENVS, "n_rows", keep="last")
    rng, falls = np.random.default_rng(0), []
    for k in largest["fold"].unique()[:_MOST_FOLDS]:
        model, test = fit_model(estimator, *held.fold(k))
        rows = pd.Series(rng.permutation(test.counted))
        rows = rows[pd.Series(test.env[rows]).isin(largest["env"][largest["fold"] == k])]
        some = test.take(rows.groupby(test.env[rows]).head(_MOST_ROWS).to_numpy())
        given = {"env": some.env, "sample_weight": some.weight, "scoring": scoring}
        falls.append(importances_by_env(model, some.X, some.y, n_repeats=1, **given))
    return pd.concat(falls, axis=1).mean(axis=1).sort_values(ascending=False)


def _instability(estimator: Any, held: HeldOut, *_: Any) -> InstabilityReport:
    data, env_column = held.train, env_column_of(estimator)
    return instability_report(
        data.X,
        data.y,
        env=data.declared_env if env_column is None else None,
        env_column=env_column,
        sample_weight=data.weight,
        task=CLASSIFICATION if is_classifier(estimator) else REGRESSION,
        backend=estimator.backend if isinstance(estimator, BaseModel) else "auto",
    )
