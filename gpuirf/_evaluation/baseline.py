"""The predictions of the model in use, read into a form that any scorer takes."""

import re
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from gpuirf._data.frames import to_pandas
from gpuirf._data.vectors import as_vector, plain_labels
from gpuirf._explain.wording import BASELINE
from gpuirf._types import Array, on_device

from .folds import Dataset, Folds
from .splitters import count_rows

_READS_RANKS = ("roc_auc", "average_precision")
_NEEDS_PROBABILITIES = re.compile("auc|average_precision|log_loss|brier|top_k")
# Files round probabilities.
_ROUNDING = 0.02


class Baseline(BaseEstimator):
    """An estimator that gives stored `values`: (rows, classes) of probabilities, or (rows, 1).

    They travel through the folds with their rows, as `Dataset.baseline`. NaN is missing.
    """

    def __init__(self, classes: Any, values: Any = None, only_labels: bool = False) -> None:
        self.classes = self.classes_ = classes
        self.values, self.only_labels = values, only_labels

    def for_rows(self, data: Dataset) -> "Baseline":
        return Baseline(self.classes, data.baseline)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self

    def predict(self, X: Any) -> Array:
        values = self._values_for(X)
        return values[:, 0] if self.classes is None else self.classes[values.argmax(axis=1)]

    @available_if(lambda baseline: baseline.classes is not None)
    def predict_proba(self, X: Any) -> Array:
        return self._values_for(X)

    def _values_for(self, X: Any) -> Array:
        if count_rows(X) != len(self.values):
            raise ValueError("The scorer asks for predictions of other rows than it was given.")
        return self.values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes is None else "classifier"
        return tags


def read_baseline(
    given: Any, scored: Dataset, trained: Array | None, scoring: Any, rows_of: str
) -> Baseline:
    """`trained` are the classes of the training rows. `rows_of` names the rows of `scored`."""
    if hasattr(given, "predict") or isinstance(given, str):
        raise TypeError(
            f"baseline is a {type(given).__name__}. Pass the predictions of the model in use, one "
            f"for each row of {rows_of}. To fit a model anew in each fold, put it in models, under "
            f"the name {BASELINE!r}."
        )
    given = given.get() if on_device(given) else to_pandas(given)
    shape, n_rows = np.shape(given), len(scored.y)
    if shape[:1] != (n_rows,) or len(shape) > 2:
        raise ValueError(
            f"baseline has the shape {shape}. Pass a prediction for each of the {n_rows:,} rows of "
            f"{rows_of}, in their order."
        )
    is_table = len(shape) == 2 and shape[1] > 1
    if trained is None:
        if is_table:
            raise ValueError(f"baseline has {shape[1]} columns. For regression, pass one.")
        return Baseline(None, _as_numbers(as_vector(given, BASELINE, n_rows))[:, None])
    every = np.array(sorted({*trained.tolist(), *pd.unique(scored.y[scored.counted]).tolist()}))
    if is_table:
        return _read_probabilities(given, trained if shape[1] == len(trained) else every)
    baseline = _read_column(as_vector(given, BASELINE, n_rows), trained, every, scoring)
    if not baseline.only_labels:
        _refuse_if_reversed(baseline.values[:, 1], scored, trained)
    elif isinstance(scoring, str) and _NEEDS_PROBABILITIES.search(scoring):
        raise ValueError(
            f"The baseline holds only labels, so it would lose unfairly in {scoring}. Give its "
            "probabilities, or score by accuracy or balanced_accuracy."
        )
    return baseline


def where_it_predicts(baseline: Baseline, folds: Folds) -> tuple[Folds, Array]:
    """`folds` with the baseline, and the environments in which it has no prediction at all.

    Those are only trained on, as the periods before the model was put to use must be.
    """
    scored, rows = folds.scored, folds.tested_rows
    known: Any = np.isfinite(baseline.values).all(axis=1)
    covered = pd.Series(known).groupby(pd.factorize(scored.env)[0]).transform("any").to_numpy()
    missing = rows[~known[rows] & covered[rows]] if covered[rows].any() else rows
    if len(missing):
        raise ValueError(
            f"baseline is missing or infinite in {len(missing):,} of the rows to score, such as "
            f"row {missing[0]}, in environment {scored.env[missing[0]]}. Fill it in, or drop those "
            "rows, so that all models are scored on the same ones."
        )
    folds = folds.with_scored(baseline=baseline.values).scoring_only(covered)
    return folds, pd.unique(scored.env[rows[~covered[rows]]])


def _refuse_if_reversed(second: Array, scored: Dataset, classes: Array) -> None:
    """One column that does worse than guessing may be the first class's, or a poor model's."""
    rows = scored.counted[np.isfinite(second[scored.counted])]
    values, is_second = second[rows], scored.y[rows] == classes[1]
    if len(rows) and np.ptp(values) and 0 < is_second.mean() < 1:
        test = stats.mannwhitneyu(values[is_second], values[~is_second], alternative="less")
        if test.pvalue < 0.001:
            raise ValueError(
                f"As the chance of {classes.tolist()[1]!r}, the baseline does worse than guessing. "
                f"If it is the chance of {classes.tolist()[0]!r}, give 1 minus it. If it is really "
                "so poor, give a column of probabilities for each class."
            )


def _read_column(column: Array, trained: Array, every: Array, scoring: Any) -> Baseline:
    known = ~pd.isna(column)
    labels = plain_labels(pd.unique(column[known]))
    classes = set(every.tolist())
    strangers = [label for label in labels.tolist() if label not in classes]
    if not strangers:
        is_class = pd.Series(column).astype(object).where(known, None).to_numpy()[:, None] == every
        return Baseline(every, np.where(known[:, None], is_class, np.nan), only_labels=True)
    if len(trained) != 2 or labels.dtype.kind not in "biuf":
        raise ValueError(
            f"baseline holds {strangers[0]!r}, which is none of the classes {every[:20].tolist()}. "
            "Pass labels spelled as in y, or probabilities: a column for each class or, with two, "
            "that of the second."
        )
    if (labels.min() < 0 or labels.max() > 1) and scoring not in (None, *_READS_RANKS):
        raise ValueError(
            f"baseline runs from {labels.min():g} to {labels.max():g}, so it is no probability, "
            f"and only {' and '.join(_READS_RANKS)} can score it. Pass one of those as scoring, or "
            f"the probability of {trained.tolist()[1]!r}."
        )
    second = _as_numbers(column)
    return Baseline(trained, np.column_stack([1 - second, second]), set(labels) <= {0, 1})


def _read_probabilities(given: Any, classes: Array) -> Baseline:
    table, names = pd.DataFrame(given).rename(columns=str), [str(label) for label in classes]
    if table.shape[1] != len(classes):
        raise ValueError(
            f"baseline has {table.shape[1]} columns, for the classes {classes[:20].tolist()}. Pass "
            "a probability for each of those, in that order or under their names."
        )
    values = _as_numbers((table[names] if set(table) == set(names) else table).to_numpy())
    totals = values.sum(axis=1, keepdims=True)
    if (wrong := (values < 0).any(axis=1) | (np.abs(totals[:, 0] - 1) > _ROUNDING)).any():
        raise ValueError(
            f"baseline has {values[wrong][0].tolist()} in row {wrong.argmax()}. Pass "
            "probabilities, which add up to 1 in each row, or one column of labels."
        )
    return Baseline(classes, values / totals)


def _as_numbers(values: Array) -> Array:
    try:
        return np.where(pd.isna(values), np.nan, values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"baseline must hold numbers: {error}. Convert it first.") from error
