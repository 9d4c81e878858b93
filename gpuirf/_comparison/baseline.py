"""The predictions of the model in use, read into a form that any scorer takes."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from gpuirf._data.frames import to_pandas
from gpuirf._data.vectors import as_vector, plain_labels
from gpuirf._evaluation.folds import Dataset
from gpuirf._types import Array, on_device

from .folds import HeldOut

BASELINE = "baseline"
_READS_RANKS = ("roc_auc", "average_precision")
_NEEDS_PROBABILITIES = re.compile("auc|average_precision|log_loss|brier|top_k")
# Files round probabilities.
_ROUNDING = 0.02


class Baseline(NamedTuple):
    values: Array  # (rows, classes) of probabilities, or (rows, 1) of quantities. NaN if missing.
    classes: Array | None
    only_labels: bool = False

    def model_for(self, data: Dataset) -> Any:
        """An estimator that predicts the rows of `data`, and no others."""
        kind = _StoredQuantities if self.classes is None else _StoredProbabilities
        return kind(data.baseline, self.classes)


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
            raise ValueError(f"baseline has {shape[1]} columns. For a quantity, pass one.")
        return Baseline(_as_numbers(as_vector(given, BASELINE, n_rows))[:, None], None)
    every = np.array(sorted({*trained.tolist(), *pd.unique(scored.y[scored.counted]).tolist()}))
    if is_table:
        return _read_probabilities(given, trained if shape[1] == len(trained) else every)
    return _read_column(as_vector(given, BASELINE, n_rows), trained, every, scoring)


def where_it_predicts(baseline: Baseline, held: HeldOut) -> tuple[HeldOut, Array]:
    """`held` with the baseline, and the environments in which it has no prediction at all.

    Those are only trained on, as the periods before the model was put to use must be.
    """
    scored = replace(held.test, baseline=baseline.values)
    known: Any = np.isfinite(baseline.values).all(axis=1)
    covered = pd.Series(known).groupby(pd.factorize(scored.env)[0]).transform("any").to_numpy()
    rows = np.intersect1d(np.concatenate([test for _, test in held.folds]), scored.counted)
    missing = rows[~known[rows] & covered[rows]] if covered[rows].any() else rows
    if len(missing):
        raise ValueError(
            f"baseline is missing or infinite in {len(missing):,} of the rows to score, such as "
            f"row {missing[0]}, in environment {scored.env[missing[0]]}. Fill it in, or drop those "
            "rows, so that all models are scored on the same ones."
        )
    folds = [(train, test[covered[test]]) for train, test in held.folds if covered[test].any()]
    return held._replace(test=scored, folds=folds), pd.unique(scored.env[rows[~covered[rows]]])


def handicaps(baseline: Baseline, scored: Dataset, scoring: str) -> list[str]:
    """Reasons why the baseline may score lower than the model behind it would."""
    if baseline.only_labels and _NEEDS_PROBABILITIES.search(scoring):
        return [
            f"The baseline holds only labels, which is a handicap in {scoring}. Give its "
            "probabilities, or score by accuracy or balanced_accuracy."
        ]
    if baseline.classes is None or len(baseline.classes) != 2:
        return []
    first, second = baseline.classes.tolist()
    rows = scored.counted[np.isfinite(baseline.values[scored.counted, 1])]
    values, is_second = baseline.values[rows, 1], scored.y[rows] == second
    if np.ptp(values) and 0 < is_second.mean() < 1:
        test = stats.mannwhitneyu(values[is_second], values[~is_second], alternative="less")
        if test.pvalue < 0.001:
            return [
                f"The baseline is read as the chance of {second!r}, and so does worse than "
                f"guessing. If it is the chance of {first!r}, give 1 minus it."
            ]
    return []


def _read_column(column: Array, trained: Array, every: Array, scoring: Any) -> Baseline:
    known = ~pd.isna(column)
    labels = plain_labels(pd.unique(column[known]))
    classes = set(every.tolist())
    strangers = [label for label in labels.tolist() if label not in classes]
    if not strangers:
        is_class = pd.Series(column).astype(object).where(known, None).to_numpy()[:, None] == every
        return Baseline(np.where(known[:, None], is_class, np.nan), every, only_labels=True)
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
    return Baseline(np.column_stack([1 - second, second]), trained, set(labels) <= {0, 1})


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
    return Baseline(values / totals, classes)


def _as_numbers(values: Array) -> Array:
    try:
        return np.where(pd.isna(values), np.nan, values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"baseline must hold numbers: {error}. Convert it first.") from error


class _Stored(BaseEstimator):
    def __init__(self, values: Any, classes: Array | None) -> None:
        self.values, self.classes = values, classes

    def _values_for(self, X: Any) -> Array:
        if (X.shape[0] if hasattr(X, "shape") else len(X)) != len(self.values):
            raise ValueError("The scorer asks for predictions of other rows than it was given.")
        return self.values


class _StoredQuantities(RegressorMixin, _Stored):
    def predict(self, X: Any) -> Array:
        return self._values_for(X)[:, 0]


class _StoredProbabilities(ClassifierMixin, _Stored):
    @property
    def classes_(self) -> Any:
        return self.classes

    def predict(self, X: Any) -> Array:
        return self.classes_[self._values_for(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        return self._values_for(X)
