"""A training set: checked, encoded, sorted and binned once, for any number of fits."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from gpuirf._backends.choice import choose_backend
from gpuirf._backends.host.sampling import sort_rows
from gpuirf._backends.protocol import WEIGHT, Backend, Bins, Table
from gpuirf._data.columns import Columns
from gpuirf._data.frames import as_table, split_env_column
from gpuirf._data.periods import as_environments, encode_periods
from gpuirf._data.ranking import encode_for_fit
from gpuirf._data.vectors import (
    as_vector,
    check_targets,
    check_total_weight,
    check_weights,
    encode_classes,
)
from gpuirf._types import Array, Matrix

from .fixed_point import to_sums
from .settings import DataSettings

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Training:
    backend: Backend
    table: Table
    columns: Columns
    # Encoded, with every row that the caller gave. For it and X_binned, see also `stand_ins.py`.
    X: Matrix
    order: Array  # the row of X behind each row of the table
    y: Array  # class index or target, for each row of the table
    classes: Array | None
    class_weight: Array  # a row's weight in the table, over the observations that it stands for
    envs: Array
    settings: DataSettings
    # X with each rare category ranked from other rows, as the trees saw it. Whatever is estimated
    # from the training rows reads this. Most often it is X itself.
    X_binned: Matrix
    in_time: bool  # whether the environments are periods, from the earliest to the latest
    given: Any = None  # the table that X encodes, if it is at hand
    # What has been worked out from these rows, for the other models that are fitted to them.
    _known: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def once(self, key: Hashable, work_out: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = work_out()
        return self._known[key]

    def row_weights(self) -> Array:
        table = self.table
        return table.sums[:, WEIGHT] / table.units.one if table.weighted else np.ones(len(self.y))

    def whole_weights(self) -> Array | None:
        """The weights in the table's units, if it has any."""
        return self.table.sums[:, WEIGHT] if self.table.weighted else None

    def with_bins(self, bins: Bins) -> "Training":
        return replace(self, table=replace(self.table, bins=bins))

    def env_of_rows(self) -> Array:
        return np.repeat(np.arange(len(self.envs)), np.diff(self.table.env_start))


class Targets(NamedTuple):
    """All that is known of the rows but their features. Rows of no weight are left out."""

    rows: Array | slice  # those of the caller's that are kept
    y: Array  # class index or target
    weight: Array | None
    env: Array  # an index into `envs`
    classes: Array | None
    class_weight: Array  # empty in regression
    envs: Array
    in_time: bool


def prepare(
    settings: DataSettings,
    X: Any,
    y: Any,
    sample_weight: Any,
    env: Any,
    columns: Columns | None = None,
) -> Training:
    """Make a training set. `columns` are an earlier fit's, where its trees are to be kept."""
    X, env = split_env_column(as_table(X), env, settings.env_column)
    given = X
    backend = choose_backend(settings.backend, settings.n_jobs, X, settings.boosts)
    # A matrix of numbers needs no encoding, so it crosses to a GPU while the labels are read.
    sending = None if isinstance(X, pd.DataFrame) or columns else backend.send(X)
    targets = read_targets(settings, X.shape[0], y, sample_weight, env)
    columns, encoded, to_bin = encode_for_fit(
        X, targets.rows, targets.y, len(targets.class_weight), targets.weight, columns
    )
    sending = sending or backend.send(to_bin)
    training = without_features(settings, backend, columns, targets)
    del targets  # binning is where memory peaks
    binned = sending()
    X = binned if to_bin is encoded else backend.send(encoded)()
    bins = backend.bin(binned, training.order, training.whole_weights(), settings.max_bins)
    return replace(training.with_bins(bins), X=X, X_binned=binned, given=given)


def read_targets(
    settings: DataSettings, n_rows: int, y: Any, sample_weight: Any, env: Any
) -> Targets:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    y = as_vector(y, "y", n_rows)
    env = np.zeros(n_rows, np.int64) if env is None else as_environments(env, n_rows)
    weight = None if sample_weight is None else check_weights(sample_weight, n_rows)

    # Narrow integers throughout: beside a float32 table, these vectors decide the peak of memory.
    rows, weight = _positive(slice(None), weight, n_rows)
    classes, class_weight = None, np.ones(0)
    if settings.classifies:
        classes, y = encode_classes(y[rows])
        y = y.astype(np.int16)
        class_weight = _class_weights(settings.class_weight, classes, y, weight)
        if settings.relative_class_weight and isinstance(settings.class_weight, Mapping):
            class_weight = class_weight / class_weight.max()
            class_weight /= np.average(class_weight[y], weights=weight)
        if (class_weight != 1).any():
            lightness = 1.0 if weight is None else min(weight.mean(), 1.0)
            weight = class_weight[y] * (1.0 if weight is None else weight)
            check_total_weight(weight, "class_weight")
            # Only light sample weights make a row count for more, when all are scaled up below.
            class_weight = class_weight * lightness / min(weight[weight > 0].mean(), 1.0)
            y = y[weight > 0]
            rows, weight = _positive(rows, weight, n_rows)
    else:
        y = check_targets(y[rows])
    envs, env, in_time = encode_periods(env[rows], settings.ordered)
    return Targets(rows, y, weight, env, classes, class_weight, envs, in_time)


def without_features(
    settings: DataSettings, backend: Backend, columns: Columns, targets: Targets
) -> Training:
    """The rows in the table's order. It still lacks its bins, `X` and `X_binned`."""
    rows, y, weight, env, classes, class_weight, envs, in_time = targets
    n_classes = len(class_weight)
    if weight is not None and not (weight == 1).all():
        # Light weights are scaled up, or the half row that smooths the losses would swamp them.
        weight = weight / min(weight.mean(), 1.0)
    elif settings.class_weight == "balanced_subsample":
        weight = np.ones(len(y))
    else:
        weight = None
    by_group, sorted_classes, place, entries, env_start = sort_rows(
        env, y if n_classes else None, len(envs), n_classes
    )
    order = by_group if isinstance(rows, slice) else rows[by_group]
    y = sorted_classes if n_classes else y.take(by_group)
    weight = None if weight is None else weight[by_group]
    sums, units = to_sums(
        len(order), weight, None if n_classes else y, not settings.resists_outliers
    )
    no_bins: Any = None
    table = Table(no_bins, entries, place, env_start, sums, n_classes, weight is not None, units)
    return Training(
        backend,
        table,
        columns,
        None,
        order,
        y,
        classes,
        class_weight,
        envs,
        settings,
        None,
        in_time,
    )


def _positive(
    rows: Array | slice, weight: Array | None, n_rows: int
) -> tuple[Array | slice, Array | None]:
    """Those of `rows` that have any weight, and their weights."""
    if weight is None or weight.all():
        return rows, weight
    return np.arange(n_rows, dtype=np.int32)[rows][weight > 0], weight[weight > 0]


def _class_weights(class_weight: Any, classes: Array, y: Array, weight: Array | None) -> Array:
    if class_weight == "balanced":
        totals = np.bincount(y, weight)
        return totals.sum() / (len(classes) * totals)
    if class_weight == "balanced_subsample" and weight is not None:
        # Each tree evens out its counts. That evens out its weights, if the classes' means agree.
        return weight.mean() * np.bincount(y) / np.bincount(y, weight)
    if class_weight is None or class_weight == "balanced_subsample":
        return np.ones(len(classes))
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A class may be absent from a fold. It is a mistake when a present one has no weight either.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(
            f"class_weight names {unknown}, which y does not hold. Use its classes: {labels}."
        )
    factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not factors.any():
        raise ValueError("Every class_weight is zero. Give at least one class a positive weight.")
    return factors
