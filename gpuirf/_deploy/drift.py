"""Check unlabelled rows against those that a model was trained on.

A new site or period always differs somewhat, and `drift` measures that. A *problem* is a change of
a kind that points to a fault in the data, and is too large for chance. It must also fill more rows
than a stretch of the training table could have held.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc
from sklearn.utils.validation import check_is_fitted

from gpuirf._data.columns import CATEGORY, DATE, DURATION, NUMBER, Columns
from gpuirf._data.frames import as_table
from gpuirf._estimators.model import check_model
from gpuirf._model.fitted import N_PERCENTILES, Profile
from gpuirf._model.limits import FEWEST_ROWS
from gpuirf._types import Array, on_host
from gpuirf._warnings import warn

# A count of rows is beyond chance if it is rarer than this. One row's chance is never taken as less
# than `_LEAST_CHANCE`, so a problem needs five or six rows.
_SIGNIFICANCE, _LEAST_CHANCE = 1e-6, 0.05
# What at least this share of the training rows did is ordinary.
_ORDINARY = 0.9
_STRAYS = 0.05  # the share of other values in a constant column, if its own was never seen before
# The usual range is widened at each end by this share of its width, or of that end's size.
# A range of positive amounts is widened no more than part of the way to zero.
_WIDTH_MARGIN, _SIZE_MARGIN, _TOWARD_ZERO = 0.5, 0.2, 0.6
# In other units, these quantiles of the values' sizes are all so many times larger, or smaller.
_QUANTILES, _FACTORS = np.array([0.1, 0.5, 0.9]), np.array([4.0, 8.0, 5.0])
_LEAST_SIZES = 15  # distinct ones, to tell that from
_FURTHER = 60.0  # times smaller yet, and no stretch of the training rows would be like them
# A value stands for "missing" if it lies so many margins out, or is a new zero or minus, and has
# this share of the rows. One that was as rare in training stays near 1%.
_SENTINEL_MARGINS, _SENTINEL_SHARE, _RARE_SHARE = 4, 0.05, 0.01
# A column of months, weekdays or seasons has no more values, and none with a greater share.
_MONTHS, _SEASON = 12, 0.3
_NARROW = 0.5  # of a training environment's spread
_BLUR = 3  # percentiles by which a count of them may fall short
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
    features = [
        (_Trained.of(columns, profile, j), _New.of(columns, table, matrix[:, j], j))
        for j in range(len(columns.kinds))
    ]
    narrow = [_is_narrow(*feature) for feature in features]
    n_narrow = sum(narrow)
    drifts = [_drift(*feature) for feature in features]
    problems = [
        _problem(trained, new._replace(is_a_slice=n_narrow > own))
        for (trained, new), own in zip(features, narrow, strict=True)
    ]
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
    pool: int | None
    lists_all: bool  # the labels that are not rare, as it does where a tree uses them
    percentiles: Array  # empty if it had no value
    missing: float
    n_values: float
    most_equal: float
    spread: float
    missing_run: float
    equal_run: float

    @staticmethod
    def of(columns: Columns, profile: Profile, j: int) -> "_Trained":
        own = {field: values[j] for field, values in vars(profile).items()}
        own["percentiles"] = own["percentiles"][~np.isnan(own["percentiles"])]
        pool, share = columns.pools.get(j, (None, 0.0))
        return _Trained(columns.kinds[j], columns.categories.get(j, ()), pool, share < 1, **own)

    @property
    def is_coarse(self) -> bool:
        return len(np.unique(self.percentiles[1:-1])) <= _MONTHS

    def share_of(self, value: float | None) -> float:
        return float(np.mean(self.percentiles[1:-1] == value))

    def rows_between(self, low: float, high: float) -> float:
        """No more training rows than this had a value in that range."""
        if high < self.percentiles[0] or low > self.percentiles[-1]:
            return 0.0
        inside = np.count_nonzero((low <= self.percentiles) & (self.percentiles <= high))
        return (inside + _BLUR) / (N_PERCENTILES - 1) * self.n_values + FEWEST_ROWS

    def rows_equal(self, value: float) -> tuple[float, float]:
        """No more training rows than this had that value, and no greater a share of them."""
        rows = min(self.rows_between(value, value), self.most_equal)
        return rows, min(max(rows / self.n_values, self.share_of(value)), 1.0)

    def show(self, value: float) -> str:
        if self.kind == CATEGORY:
            return repr(self.labels[int(value)])
        if self.kind == DATE:
            return str(np.datetime64(int(value), "s").astype("M8[D]"))
        number = f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"
        return f"{number} seconds" if self.kind == DURATION else number


class _New(NamedTuple):
    """One feature of the rows to check."""

    values: Array  # sorted, without the missing. Labels in the pool are among them.
    unlisted: pd.Series  # the labels that the model does not list, whether or not it has a pool
    n_missing: int
    n_rows: int
    # Whether another column shows the rows to be a small part of an environment, such as one day.
    is_a_slice: bool = False

    @staticmethod
    def of(columns: Columns, table: Any, numbers: Array, j: int) -> "_New":
        absent, unlisted = np.isnan(numbers), pd.Series()
        values, n_missing = np.sort(numbers[~absent]).astype(np.float64), int(absent.sum())
        if j in columns.categories:
            pooled = numbers == columns.pools.get(j, (np.nan,))[0]
            unlisted = pd.DataFrame(table).iloc[absent | pooled, j].dropna().astype(object)
            unlisted = unlisted[unlisted != ""]
            n_missing += int(pooled.sum()) - len(unlisted)
        return _New(values, unlisted, n_missing, len(numbers))


def _is_narrow(trained: _Trained, new: _New) -> bool:
    if not len(new.values):
        return False
    low, high = new.values[[0, -1]].tolist()
    if trained.kind == CATEGORY:
        return low == high != trained.pool and trained.spread > 0
    if low == high and trained.kind != DATE and not trained.is_coarse:
        return False  # likelier a fault, and one fault must not excuse another
    return high - low < _NARROW * trained.spread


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


def _beyond_chance(count: int, n_rows: int, chance: float, least: float = _LEAST_CHANCE) -> bool:
    """Whether so many of the rows are too many, if each had that chance."""
    return count >= FEWEST_ROWS and bdtrc(count - 1, n_rows, max(chance, least)) < _SIGNIFICANCE


def _gone_missing(trained: _Trained, new: _New) -> str | None:
    count, usual = new.n_missing, trained.missing
    share = count / new.n_rows
    if (
        usual < _ORDINARY
        and share >= (1 + usual) / 2
        and count > trained.missing_run
        and _beyond_chance(count, new.n_rows, usual)
    ):
        return f"gone missing: in {share:.0%} of rows, against {usual:.0%} in training"
    return None


def _new_labels(trained: _Trained, new: _New) -> str | None:
    count, n, usual = len(new.unlisted), new.n_rows - new.n_missing, trained.share_of(trained.pool)
    if usual >= _ORDINARY or count <= n * (1 + usual) / 2 or not _beyond_chance(count, n, usual):
        return None
    sizes = new.unlisted.value_counts()
    if trained.pool is not None:
        # A label that the trees use would have been listed, had it been in so many rows.
        surely_new = trained.lists_all and sizes[sizes >= FEWEST_ROWS].sum() > n / 2
        pooled = trained.rows_between(trained.pool, trained.pool)
        if count <= pooled and not surely_new:
            return None
    return f"mostly new labels: in {count / new.n_rows:.0%} of rows, such as {sizes.index[0]!r}"


def _gone_constant(trained: _Trained, new: _New) -> str | None:
    lowest, highest = trained.percentiles[[0, -1]]
    # The rows of one day are an ordinary batch, and so are those of one site.
    if trained.kind == DATE or trained.most_equal == np.inf or lowest == highest:
        return None
    if not len(new.values) or (value := new.values[len(new.values) // 2]) == trained.pool:
        return None
    count, n = int((new.values == value).sum()), new.n_rows - new.n_missing
    usual = trained.share_of(value)
    possible, chance = trained.rows_equal(value)
    # A value that the environments share evenly is unlikely to come in a long run. But a month or a
    # season does, and so may any value in a slice of an environment.
    if not (new.is_a_slice or (usual <= _SEASON and trained.is_coarse)):
        possible = min(possible, trained.equal_run)
    if (
        n - count <= _STRAYS * (1 - usual) ** 2 * n
        and chance < _ORDINARY
        and count > possible
        and _beyond_chance(count - 1, n - 1, chance)
    ):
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
    low, high = (float(f"{end:.4g}") if trained.kind == NUMBER else end for end in known[[0, -1]])
    usual = f"about {trained.show(low)} to {trained.show(high)} in training"
    beyond = np.maximum(known[0] - values, values - known[-1]) > _SENTINEL_MARGINS * above
    marks = values[beyond | ((values <= 0) & (values < lowest) & (lowest >= 0))]
    if n_marked := _count_sentinel(marks, trained, len(new.values)):
        return (
            f"out of range: {trained.show(marks[len(marks) // 2])} in "
            f"{n_marked / new.n_rows:.0%} of rows, against {usual}"
        )
    far = (values < min(known[0] - below, lowest)) | (values > max(known[-1] + above, highest))
    count = int((far | (values == 0)).sum())  # a new zero often stands for "not measured"
    if not (
        (count > len(values) / 2 and _beyond_chance(count, len(values), 2 / (len(known) + 1)))
        or (trained.kind != DATE and _on_another_scale(values, known, trained))
    ):
        return None
    now = " to ".join(map(trained.show, np.quantile(values, [0.01, 0.99], method="nearest")))
    return f"out of range, as with other units: mostly {now}, against {usual}"


def _count_sentinel(far: Array, trained: _Trained, n_values: int) -> int:
    """The rows of a mark such as -999: one value that is nearly all of those which are `far`."""
    if not len(far):
        return 0
    mark = far[len(far) // 2]
    count, (possible, chance) = int((far == mark).sum()), trained.rows_equal(mark)
    found = (
        count >= max(_ORDINARY * len(far), _SENTINEL_SHARE * n_values)
        and count > possible
        and _beyond_chance(count, n_values, chance, _RARE_SHARE)
    )
    return count if found else 0


def _on_another_scale(values: Array, known: Array, trained: _Trained) -> bool:
    """Amounts that reach down toward zero, or have a long tail, overlap those in other units."""
    if min(len(np.unique(values)), len(np.unique(known))) < _LEAST_SIZES:
        return False
    now, then = (np.quantile(abs(own), _QUANTILES, method="nearest") for own in (values, known))
    if not ((now / _FACTORS > then).all() or (now < then / _FACTORS).all()):
        return False
    lowest, highest = trained.percentiles[[0, -1]]
    if lowest <= 0 and (now < then / _FACTORS / _FURTHER).all():
        return True
    # A stretch of the training rows may well hold only small values, or only large ones.
    least, middle, most = values[[0, len(values) // 2, -1]]
    nonzero = trained._replace(percentiles=np.concatenate([[lowest], known, [highest]]))
    halves = nonzero.rows_between(least, middle), nonzero.rows_between(middle, most)
    room = min(2 * min(halves), nonzero.rows_between(least, most))
    return bool(least < lowest or most > highest or len(values) > room)
