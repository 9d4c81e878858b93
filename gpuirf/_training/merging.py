"""Make a training set from partitions, by merging what each says of its rows.

    pass       each partition gives                      which is merged into
    checking   y, env, weights, its labels' counts       the columns, and the order of the rows
    ranking    its labels as numbers, a hash of each row the labels' ranks
    sampling   a few rows, and any column's few values   the bins' edges, and the profile
    binning    its codes, each bin's weight and extremes the bins

Only the edges rest on a sample. Its rows are picked by their place in the whole table, so nothing
depends on where the partitions part. A table that is no larger gets the bins of a local fit.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._backends.choice import choose_backend
from gpuirf._backends.cpu.binning import codes_of
from gpuirf._backends.protocol import MISSING_CODE, N_CODES, Bins
from gpuirf._data.columns import (
    NUMBER,
    Columns,
    Summary,
    check_label_count,
    column_names,
    learn_columns,
    summarise,
)
from gpuirf._data.ranking import rank_column, row_keys, unordered
from gpuirf._model.limits import MAX_ROWS
from gpuirf._types import Array
from gpuirf._warnings import collecting, warn

from .cluster import Workers, large_graphs
from .partitions import Partitions
from .profile import profile_of, rows_to_read
from .settings import DataSettings
from .stand_ins import FromCodes, Labels, narrow
from .training import Targets, Training, read_targets, without_features

# The edges come from a sample of so many cells, within these numbers of rows.
_CELLS, _ROWS = 2**23, (8192, 200_000)
_FIRST_ROWS = 4096  # usually show that a column has many values, which saves sorting it
_MERGE_STEPS = 8  # in one, a worker would hold every partition's codes beside the table's

StandIns = dict[int, tuple[Array, Array]]  # by feature: rows, and the ranks that they are binned at
Surveyed = tuple[tuple[str, ...] | None, dict[Any, Summary], list[str]]


def prepare_partitions(
    settings: DataSettings, workers: Workers, table: Partitions, y: Any, weight: Any, env: Any
) -> Training:
    """As `prepare`. The workers get the codes from each other."""
    vectors, surveys = table.open({"y": y, "sample_weight": weight, "env": env}, _survey)
    n_rows = int(table.starts[-1])
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows; the limit is {MAX_ROWS:,}. Pass fewer rows.")
    targets = read_targets(settings, n_rows, **vectors)
    rows = targets.rows
    if not isinstance(rows, slice):  # a row of no weight must not count toward any label
        surveys = table.client.gather(table.each("Checking", _survey, table.split(rows)))
    columns = _merge_surveys(surveys)
    del vectors, surveys
    columns, labels, stand_ins = _rank(table, columns, targets, n_rows)
    training = without_features(settings, choose_backend("cpu", settings.n_jobs), columns, targets)
    del targets

    edges, for_profile = _sample(table, training, rows, stand_ins)
    place = np.full(n_rows, -1, np.int32)
    place[training.order] = np.arange(len(training.order))
    places, weight = list(table.split(rows, place[rows])), training.whole_weights()
    weights = (None if weight is None else weight[own] for own in places)
    task = partial(_bin, columns, edges)
    futures = table.each("Binning", task, table.split(rows), stand_ins, weights)
    shape = len(training.order), len(edges)
    bins = _merge_bins(shape, places, futures)
    workers.hold(bins.codes, _merge_on_a_worker(table.client, shape, places, futures))

    training = replace(training.with_bins(bins), X=labels, X_binned=FromCodes(bins, place))
    training.once("profile", partial(profile_of, training, for_profile))
    return training


def _survey(X: Any, rows: Array | slice = slice(None)) -> Surveyed:
    """The columns' names and summaries, and the warnings that those gave."""
    if not isinstance(X, pd.DataFrame):
        return None, dict.fromkeys(range(X.shape[1]), Summary(NUMBER, len(X))), []
    names, summaries = column_names(X), {}
    with collecting() as said:
        for name, column in X.iloc[rows].items():
            summary = summarise(name, column, bool(names))
            summaries[name] = summary._replace(empty=bool(column.isna().all()))
    return names, summaries, said


def _merge_surveys(surveys: Sequence[Surveyed]) -> Columns:
    def merged(name: Any) -> Summary:
        parts = [own[name] for _, own, _ in surveys]
        filled = [own for own in parts if not own.empty] or parts[:1]
        counts = filled[0].counts
        for own in filled[1:] if counts is not None else ():
            counts = pd.concat([counts, own.counts]).groupby(level=0, sort=False).sum()
            check_label_count(name, len(counts))
        n_rows, declared = sum(own.n_rows for own in parts), any(own.declared for own in filled)
        return filled[0]._replace(n_rows=n_rows, counts=counts, declared=declared)

    for message in max((said for *_, said in surveys), key=len):  # the others would repeat them
        warn(message)
    names, summaries, _ = surveys[0]
    return learn_columns(names, ((name, merged(name)) for name in summaries))


def _rank(
    table: Partitions, columns: Columns, targets: Targets, n_rows: int
) -> tuple[Columns, Labels, list[StandIns]]:
    """The columns with their labels in order, each row's labels, and each partition's stand-ins."""
    stand_ins: list[StandIns] = [{} for _ in table.starts[1:]]
    if not (to_rank := unordered(columns)):
        return columns, Labels(n_rows, {}), stand_ins
    parts = table.client.gather(table.each("Ranking", partial(_number_labels, columns)))
    keys, rows = np.concatenate([own for own, _ in parts])[targets.rows], targets.rows
    labels = Labels(n_rows, {j: np.concatenate([own.pop(j) for _, own in parts]) for j in to_rank})
    ranked, given = columns, (targets.y, len(targets.class_weight), targets.weight)
    for j in to_rank:
        found = rank_column(columns, j, labels[rows, j], keys, *given)
        ranked = ranked.reordered(j, found.order.tolist())
        rank = narrow(np.append(np.nan, np.argsort(found.order)))
        labels.numbers[j] = rank[labels.numbers[j]]
        moved = found.moved if isinstance(rows, slice) else rows[found.moved]
        pairs = zip(table.split(moved), table.split(moved, found.stand_ins), strict=True)
        for own, pair in zip(stand_ins, pairs, strict=True):
            own[j] = pair
    return ranked, labels, stand_ins


def _number_labels(columns: Columns, X: Any) -> tuple[Array, dict[int, Array]]:
    matrix = columns.encode(X, quiet=True)
    keys = row_keys(matrix, np.arange(len(matrix)), columns)
    return keys, {j: narrow(matrix[:, j]) for j in unordered(columns)}


def _sample(
    table: Partitions, training: Training, rows: Array | slice, stand_ins: list[StandIns]
) -> tuple[Array, Array]:
    """`Bins.high` with no end to each feature's last bin, and the rows for the profile."""
    columns, order, max_bins = training.columns, training.order, training.settings.max_bins
    size = min(len(order), int(np.clip(_CELLS // len(columns.kinds), *_ROWS)))
    drawn = np.random.default_rng(0).choice(len(order), size, replace=False)
    drawn, read = drawn[np.argsort(order[drawn])], order[rows_to_read(training)]
    wanted = table.split(rows), table.split(order[drawn]), table.split(np.sort(read)), stand_ins
    futures = table.each("Sampling", partial(_draw, columns, max_bins), *wanted)
    samples, for_profile, values = zip(*table.client.gather(futures), strict=True)
    weight = training.whole_weights()
    bins = training.backend.bin(
        np.concatenate(samples),
        np.arange(size, dtype=np.int32),
        None if weight is None else weight[drawn],
        max_bins,
    )
    edges = np.full_like(bins.high, np.inf)
    for j, own in enumerate(zip(*values, strict=True)):
        # The sample may miss a rare flag or label, so where all the values fit, each gets its bin.
        few = None if any(v is None for v in own) else _few_values(np.concatenate(own), max_bins)
        highest = bins.high[j, bins.weight[j, :MISSING_CODE] > 0] if few is None else few
        edges[j, : len(highest[:-1])] = highest[:-1]
    return edges, np.concatenate(for_profile)[np.argsort(np.argsort(read))]


def _draw(
    columns: Columns,
    max_bins: int,
    X: Any,
    rows: Array | slice,
    drawn: Array,
    read: Array,
    stand_ins: StandIns,
) -> tuple[Array, Array, list[Array | None]]:
    matrix = columns.encode(X, quiet=True)
    for_profile = matrix[read]
    _stand_in(matrix, stand_ins)
    return matrix[drawn], for_profile, [_few_values(own[rows], max_bins) for own in matrix.T]


def _few_values(values: Array, most: int) -> Array | None:
    """The distinct ones, unless there are more than `most`."""
    for some in values[:_FIRST_ROWS], values:
        found = pd.unique(some)
        if len(found := found[~np.isnan(found)]) > most:
            return None
    return np.sort(found)


def _stand_in(matrix: Array, stand_ins: StandIns) -> None:
    for j, (moved, ranks) in stand_ins.items():
        matrix[moved, j] = ranks


def _bin(
    columns: Columns,
    edges: Array,
    X: Any,
    rows: Array | slice,
    stand_ins: StandIns,
    weight: Array | None,
) -> Bins:
    """One partition's. A bin with no row runs from +inf down to -inf."""
    matrix = columns.encode(X, quiet=True).astype(np.float64, copy=False)
    _stand_in(matrix, stand_ins)
    codes = codes_of(matrix, np.arange(len(matrix))[rows], edges, 1)
    low = np.full((len(edges), N_CODES), np.inf)
    high, held = -low, np.empty(low.shape, np.int64)
    for j in range(len(edges)):
        values, code = matrix[rows, j] + 0.0, codes[:, j].astype(np.intp)
        np.fmin.at(low[j], code, values)
        np.fmax.at(high[j], code, values)
        held[j] = np.bincount(code, weight, N_CODES)  # exact, as the total is under 2**52
    return Bins(codes, low[:, :MISSING_CODE], high[:, :MISSING_CODE], held)


def _merge_bins(shape: tuple[int, int], places: list[Array], futures: list[Any]) -> Bins:
    """`places` are the table's rows for each partition's. Only one is fetched at a time."""
    codes, held = np.empty(shape, np.uint8), np.zeros((shape[1], N_CODES), np.int64)
    low = np.full((shape[1], MISSING_CODE), np.inf)
    high = -low
    for place, future in zip(places, futures, strict=True):
        own = future.result()
        codes[place] = own.codes
        low, high, held = np.minimum(low, own.low), np.maximum(high, own.high), held + own.weight
    return Bins(codes, low, np.where(held[:, :MISSING_CODE] > 0, high, np.inf), held)


def _merge_on_a_worker(
    client: Any, shape: tuple[int, int], places: list[Array], futures: list[Any]
) -> Any:
    """A future of the same codes, which the cluster can make again if it loses them."""
    codes, step = None, -(-len(places) // _MERGE_STEPS)
    for first in range(0, len(places), step):
        task = partial(_fill, shape, places[first : first + step])
        with large_graphs():
            codes = client.submit(task, codes, futures[first : first + step], pure=False)
    return codes


def _fill(
    shape: tuple[int, int], places: list[Array], codes: Array | None, parts: list[Bins]
) -> Array:
    """It may write to its input: no other task reads that, and a rerun writes the same."""
    codes = np.empty(shape, np.uint8) if codes is None else codes
    for place, own in zip(places, parts, strict=True):
        codes[place] = own.codes
    return codes
