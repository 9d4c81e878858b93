"""Check unlabelled rows against those that a model was trained on.

A new site or period always differs somewhat, and `drift` measures that. A *problem* is a change of
a kind that points to a fault in the data, and is too large for chance.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc
from sklearn.utils.validation import check_is_fitted

from gpuirf._data.columns import CATEGORY, DATE, DURATION
from gpuirf._data.frames import as_table
from gpuirf._estimators.model import check_model
from gpuirf._types import Array, on_host
from gpuirf._warnings import warn

# A count of rows is beyond chance if it is rarer than this. One row's chance is never taken as less
# than `_LEAST_CHANCE`, so a problem needs five or six rows.
_SIGNIFICANCE, _LEAST_CHANCE = 1e-6, 0.05
# What the training rows did at least this often, in some environment, is ordinary.
_ORDINARY = 0.9
_STRAYS = 0.05  # the share of other values in a constant column, if its own was never seen before
# The usual range is widened at each end by this share of its width, or of that end's size.
# A range of positive amounts is widened no more than part of the way to zero.
_WIDTH_MARGIN, _SIZE_MARGIN, _TOWARD_ZERO = 0.5, 0.2, 0.6
# In other units, these quantiles of the values' sizes are all so many times larger, or smaller.
_QUANTILES, _FACTORS = np.array([0.1, 0.5, 0.9]), np.array([4.0, 8.0, 5.0])
_LEAST_SIZES = 15  # distinct ones, to tell that from
# Where rows near one another are alike, a batch may well hold only small values, or only large
# ones. Then they must pass the training extreme or, if that is zero, be this much smaller yet.
_CLUSTERED, _FURTHER = 0.15, 60.0
_DATE_MARGIN = 25 * 365.25 * 86_400  # seconds
# The mean of the distance behind `drift`, times the root of the number of rows, for like samples.
_CHANCE_DISTANCE = 1.25
_LEAST_IMPORTANCE = 0.01
_MOST_ROWS, _MOST_NAMED = 100_000, 5

MEND = "Check how the table was made, or fit again with rows like these."


def drift_report(model: Any, X: Any) -> pd.DataFrame:
    """Compare each column of new rows with what the model was trained on. No labels are needed.

    Parameters
    ----------
    model : fitted gpuirf estimator
    X : table
        As in `predict`. Of more than 100,000 rows, a fixed random sample of so many is read.

    Returns
    -------
    pandas.DataFrame
        One row per feature: those with a problem first, the most important at the top, and then the
        rest by falling drift.

        - `drift` is the largest share of the rows that has moved into or out of a range of values,
          or become missing, less what chance gives. 0 is none, and 1 is all of them. Some drift is
          normal in a new site or period.
        - `importance` is the model's `feature_importances_`.
        - `problem` is None, or words that begin with "gone constant", "gone missing", "out of
          range" or "mostly new labels".

    Raises
    ------
    ValueError
        If the model is from release 0.1 or 0.2, which did not record their training rows.

    Examples
    --------
    >>> from gpuirf import StableForestClassifier, datasets
    >>> train, holdout = datasets.make_classification_task(500, d=1, random_state=0)
    >>> model = StableForestClassifier(10, random_state=0).fit(train.X, train.y, env=train.env)
    >>> holdout.X[:, 0] = 0
    >>> drift_report(model, holdout.X).loc[0, "problem"]
    'gone constant: 0 in 100% of rows, against 0% in training'
    """
    check_model(model)
    check_is_fitted(model)
    profile, columns = model._profile, model._columns
    if profile is None:
        raise ValueError(
            "This model was fitted by an earlier release of gpuirf, which kept no record of the "
            "training rows to compare new ones with. It must be refitted for a drift check. It "
            "still predicts as it did."
        )
    table = model._match_columns(as_table(X))
    if len(table) > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(len(table), _MOST_ROWS, replace=False))
        table = table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
    matrix = on_host(columns.encode(table, quiet=True))
    drifts, problems = [], []
    for j, kind in enumerate(columns.kinds):
        percentiles = profile.percentiles[j]
        trained = _Trained(
            kind,
            columns.categories.get(j, ()),
            percentiles[~np.isnan(percentiles)],
            profile.missing[j],
            profile.repeats[j],
            profile.gaps[j],
            profile.clustering[j],
        )
        absent = np.isnan(matrix[:, j])
        # A label that the model never saw is encoded as missing too.
        unseen = pd.DataFrame(table).iloc[absent, j].dropna() if kind == CATEGORY else pd.Series()
        values = np.sort(matrix[~absent, j]).astype(np.float64)
        new = _New(values, unseen, len(matrix))
        drifts.append(_drift(trained, new))
        problems.append(_problem(trained, new))
    names = pd.Index(columns.names or range(len(drifts)), name="feature")
    importance, problem = model.feature_importances_, pd.Series(problems, names, object)
    report = pd.DataFrame({"drift": drifts, "importance": importance, "problem": problem})
    return report.iloc[np.lexsort((-np.where(problem.isna(), drifts, importance), problem.isna()))]


def problems_that_matter(report: pd.DataFrame) -> pd.DataFrame:
    """Those in columns with 1% of the importance or, in a wide table, half an equal share."""
    least = min(_LEAST_IMPORTANCE, 0.5 / len(report))
    return report[report["problem"].notna() & (report["importance"] >= least)]


def warn_of_drift(model: Any, X: Any) -> None:
    """Warn of problems in columns that matter. A model from an earlier release cannot tell."""
    if model._profile is None:
        return
    found = problems_that_matter(drift_report(model, X))["problem"]
    said = [f"Column {name!r}: {problem}." for name, problem in found.head(_MOST_NAMED).items()]
    if len(found) > _MOST_NAMED:
        said.append(f"`gpuirf check` lists {len(found) - _MOST_NAMED:,} more.")
    if said:
        warn(" ".join(["The predictions may be off.", *said, MEND]))


class _Trained(NamedTuple):
    """One feature of a `Profile`."""

    kind: str
    labels: tuple[str, ...]
    percentiles: Array  # empty if it had no value
    missing: float
    repeats: float
    gaps: float
    clustering: float

    def show(self, value: float) -> str:
        if self.kind == CATEGORY:
            return repr(self.labels[int(value)])
        if self.kind == DATE:
            return str(np.datetime64(int(value), "s").astype("M8[D]"))
        number = f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"
        return f"{number} seconds" if self.kind == DURATION else number


class _New(NamedTuple):
    """One feature of the rows to check."""

    values: Array  # sorted, without the missing and the unseen
    unseen: pd.Series
    n_rows: int


def _drift(trained: _Trained, new: _New) -> float:
    """Kuiper's distance between the values, with the missing rows as one more place to move to."""
    before, after = 1 - trained.missing, len(new.values) / new.n_rows
    distance = abs(before - after)
    if len(trained.percentiles) and len(new.values):
        # The extremes stand for no share of the rows.
        known = trained.percentiles[1:-1]
        differences = [
            known.searchsorted(known, side) / len(known)
            - new.values.searchsorted(known, side) / len(new.values)
            for side in ("left", "right")
        ]
        distance += min(before, after) * np.ptp(np.append(differences, 0.0))
    chance = _CHANCE_DISTANCE / np.sqrt(new.n_rows)
    return float(np.clip((distance - chance) / (1 - chance), 0, 1)) if chance < 1 else 0.0


def _problem(trained: _Trained, new: _New) -> str | None:
    if not len(trained.percentiles):
        return None
    checks = _gone_missing, _new_labels, _gone_constant, _out_of_range
    return next(filter(None, (check(trained, new) for check in checks)), None)


def _beyond_chance(count: int, n_rows: int, chance: float) -> bool:
    """Whether so many of the rows are too many, if each had that chance."""
    return count > 0 and bdtrc(count - 1, n_rows, max(chance, _LEAST_CHANCE)) < _SIGNIFICANCE


def _gone_missing(trained: _Trained, new: _New) -> str | None:
    count = new.n_rows - len(new.values) - len(new.unseen)
    share, chance = count / new.n_rows, max(trained.gaps, trained.missing)
    if (
        chance < _ORDINARY
        and share >= (1 + chance) / 2
        and _beyond_chance(count, new.n_rows, chance)
    ):
        return f"gone missing: in {share:.0%} of rows, against {trained.missing:.0%} in training"
    return None


def _new_labels(trained: _Trained, new: _New) -> str | None:
    count = len(new.unseen)
    if count > len(new.values) and _beyond_chance(count, count + len(new.values), 0.0):
        commonest = ", ".join(map(repr, new.unseen.value_counts().index[:1].tolist()))
        return f"mostly new labels: in {count / new.n_rows:.0%} of rows, such as {commonest}"
    return None


def _gone_constant(trained: _Trained, new: _New) -> str | None:
    n = len(new.values) + len(new.unseen)
    if trained.kind == DATE or not len(new.values):  # the rows of one day are an ordinary batch
        return None
    value = new.values[len(new.values) // 2]
    count = int((new.values == value).sum())
    if count <= n / 2:
        return None
    # Each training row either copied the one before, as in one site or day, or was drawn afresh.
    known = trained.percentiles[1:-1]
    by_chance = np.mean(known == known[:, None])
    copies = max(trained.repeats - by_chance, 0) / (1 - by_chance) if by_chance < 1 else 1.0
    usual = np.mean(known == value)
    chance = copies + (1 - copies) * usual
    constant = n - count <= _STRAYS * (1 - usual) ** 2 * n
    if constant and chance < _ORDINARY and _beyond_chance(count - 1, n - 1, chance):
        return (
            f"gone constant: {trained.show(value)} in {count / new.n_rows:.0%} of rows, against "
            f"{usual * (1 - trained.missing):.0%} in training"
        )
    return None


def _out_of_range(trained: _Trained, new: _New) -> str | None:
    lowest, highest = trained.percentiles[[0, -1]]
    if trained.kind == CATEGORY or lowest == highest or not len(new.values):
        return None
    known = trained.percentiles[1:-1]
    # Zero is the same in any unit, so it says nothing where the training rows had it too.
    has_zero = lowest <= 0 <= highest
    known, values = (own[own != 0] if has_zero else own for own in (known, new.values))
    known = known[np.isfinite(known)]
    if not len(known) or not len(values):
        return None
    least = np.full(2, _DATE_MARGIN) if trained.kind == DATE else _SIZE_MARGIN * abs(known[[0, -1]])
    below, above = np.maximum(least, _WIDTH_MARGIN * known[-1] - _WIDTH_MARGIN * known[0])
    if lowest > 0 and trained.kind != DATE:
        below = min(below, _TOWARD_ZERO * known[0])
    far = (values < min(known[0] - below, lowest)) | (values > max(known[-1] + above, highest))
    count = int((far | (values == 0)).sum())  # a new zero often stands for "not measured"
    if not (
        (count > len(values) / 2 and _beyond_chance(count, len(values), 2 / (len(known) + 1)))
        or (trained.kind != DATE and _on_another_scale(values, known, trained))
    ):
        return None
    now, then = (
        " to ".join(map(trained.show, np.quantile(own, [0.05, 0.95], method="nearest")))
        for own in (new.values, trained.percentiles)
    )
    return f"out of range, as with other units: mostly {now}, against {then} in training"


def _on_another_scale(values: Array, known: Array, trained: _Trained) -> bool:
    """Amounts that reach down toward zero, or have a long tail, overlap those in other units."""
    if min(len(np.unique(values)), len(np.unique(known))) < _LEAST_SIZES:
        return False
    now, then = (np.quantile(abs(own), _QUANTILES, method="nearest") for own in (values, known))
    larger, smaller = (now / _FACTORS > then).all(), (now < then / _FACTORS).all()
    if trained.clustering >= _CLUSTERED:
        lowest, largest = trained.percentiles[0], abs(trained.percentiles).max()
        larger &= abs(values).max() > largest
        smaller &= values[0] < lowest if lowest > 0 else (now < then / _FACTORS / _FURTHER).all()
    return bool(larger or smaller)
