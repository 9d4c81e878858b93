"""A table whose rows lie in partitions on a Dask cluster, and passes over them.

Each pass reads the partitions anew, so a worker holds only those that it is working on.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals
from tqdm import tqdm

from gpuirf._data.frames import as_table, split_env_column
from gpuirf._data.periods import as_environments
from gpuirf._data.values import is_ordered, kind_of, without_backing
from gpuirf._data.vectors import as_vector
from gpuirf._types import Array, on_host
from gpuirf._version import __version__

from .cluster import check_version, large_graphs

_MARKED_ROWS = 64  # of a partition, by which later passes know it


class Parts(NamedTuple):
    """A table as `dask.delayed` partitions, and what messages call each."""

    delayed: Sequence[Any]
    names: Sequence[str]


class _Opened(NamedTuple):
    n_rows: int
    mark: bytes
    types: dict[Any, str | None]  # by column; None where it has no value
    vectors: dict[str, Any]
    found: Any


def is_partitioned(values: Any) -> bool:
    return isinstance(values, Parts) or hasattr(values, "to_delayed")


def parts_of(values: Any) -> Parts:
    """Those of a Dask data frame, series or array."""
    if isinstance(values, Parts):
        return values
    if hasattr(values, "rechunk") and values.ndim > 1:
        values = values.rechunk({1: -1})
    # Optimised apart, X and y of one frame would each read it, and could be shuffled differently.
    delayed = values.to_delayed(optimize_graph=False)
    delayed = list(delayed.flat) if isinstance(delayed, np.ndarray) else delayed
    return Parts(delayed, [f"partition {k}" for k in range(len(delayed))])


def finish(client: Any, tasks: Parts, title: str, progress: bool | None) -> list[Any]:
    """The tasks' futures, once all are done. With `progress` None, a bar shows in a terminal."""
    from distributed import as_completed

    with large_graphs():
        futures = client.compute(list(tasks.delayed), optimize_graph=False)
    names = dict(zip(futures, tasks.names, strict=True))
    hidden = None if progress is None else not progress
    with tqdm(desc=title, total=len(futures), unit="part", disable=hidden, leave=False) as bar:
        for future in as_completed(futures):
            if future.status == "error":
                error = future.exception()
                client.cancel(futures)
                if isinstance(error, ValueError | TypeError):
                    kind = ValueError if isinstance(error, ValueError) else TypeError
                    raise kind(f"In {names[future]}: {error}") from error
                error.add_note(f"In {names[future]}.")
                raise error
            bar.update()
    return futures


class Partitions:
    """The features of a table. `open` comes first, and leaves out the partitions with no row."""

    def __init__(self, client: Any, X: Any, env_column: Any, progress: bool | None) -> None:
        self.client, self._env_column, self._progress = client, env_column, progress
        self._parts, self._marks = parts_of(X), list[bytes]()
        self.starts = np.zeros(1, np.int64)  # each partition's first row, and then the row count

    def open(
        self, vectors: Mapping[str, Any], task: Callable[[Any], Any]
    ) -> tuple[dict[str, Any], list[Any]]:
        """Check that the partitions agree. Return the vectors in memory, and each `task(X)`."""
        from dask import delayed

        if vectors["env"] is not None:
            split_env_column(None, vectors["env"], self._env_column)  # refuses to take both
        X = self._parts
        beside = {name: parts_of(own) for name, own in vectors.items() if is_partitioned(own)}
        for name, own in beside.items():
            if len(own.names) != len(X.names):
                raise ValueError(
                    f"X has {len(X.names):,} partitions and {name} has {len(own.names):,}. Take "
                    f"both from one collection, or pass {name} in memory, as {name}.compute()."
                )
        read = delayed(partial(_open, __version__, self._env_column, task))
        tasks = [
            read(part, **{name: own.delayed[k] for name, own in beside.items()})
            for k, part in enumerate(X.delayed)
        ]
        futures = finish(self.client, Parts(tasks, X.names), "Checking", self._progress)
        opened = self.client.gather(futures)
        if not (filled := [k for k, own in enumerate(opened) if own]):
            raise ValueError("X has no row in any of its partitions. Pass at least one.")
        opened, self._parts = (
            [opened[k] for k in filled],
            Parts([X.delayed[k] for k in filled], [X.names[k] for k in filled]),
        )
        check_alike([own.types for own in opened], self._parts.names)
        self._marks = [own.mark for own in opened]
        self.starts = np.cumsum([0, *(own.n_rows for own in opened)])
        joined = {name: [own.vectors[name] for own in opened] for name in opened[0].vectors}
        for name, parts in joined.items():
            check_alike([{name: type_of(name, pd.Series(v))} for v in parts], self._parts.names)
        return {**vectors, **{n: _join(v) for n, v in joined.items()}}, [o.found for o in opened]

    def each(self, title: str, task: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
        """The finished futures of `task(X, ...)`. Each of `arguments` has an item a partition."""
        from dask import delayed

        tasks = [
            delayed(partial(_reopen, self._env_column, mark, task, own))(part)
            for part, mark, *own in zip(self._parts.delayed, self._marks, *arguments, strict=True)
        ]
        return finish(self.client, self._parts._replace(delayed=tasks), title, self._progress)

    def split(self, rows: Array | slice, values: Array | None = None) -> Iterator[Any]:
        """For each partition, its own numbers for these ascending rows, or else their `values`."""
        cuts = self.starts if isinstance(rows, slice) else rows.searchsorted(self.starts)
        for start, first, stop in zip(self.starts, cuts, cuts[1:], strict=False):
            if values is not None:
                yield values[first:stop]
            else:
                yield rows if isinstance(rows, slice) else rows[first:stop] - start


def type_of(name: Any, column: pd.Series) -> str | None:
    """Whole numbers and fractions are one type, as a missing value turns one into the other."""
    column = without_backing(column)
    if is_ordered(column):
        return f"category in the order {column.cat.categories.tolist()}"
    return None if column.isna().all() else kind_of(name, column)


def check_alike(types: Sequence[Mapping[Any, str | None]], names: Sequence[str]) -> None:
    """Refuse partitions that differ in their columns, or in the `type_of` one."""
    seen: dict[Any, tuple[str, str]] = {}
    for own, name in zip(types, names, strict=True):
        if list(own) != list(types[0]):
            odd = sorted(own.keys() ^ types[0].keys(), key=str)[:20]
            how = f"only one of them has {odd}" if odd else "they are in another order"
            raise ValueError(
                f"The columns of {name} differ from those of {names[0]}: {how}. Give all the "
                "same columns, in the same order."
            )
        for column, kind in own.items():
            if kind and (first := seen.setdefault(column, (kind, name)))[0] != kind:
                raise ValueError(
                    f"Column {column!r} holds a {first[0]} in {first[1]}, but a {kind} in {name}. "
                    "Give it one type in all of them."
                )


def _open(
    version: str, env_column: Any, task: Callable[[Any], Any], X: Any, **vectors: Any
) -> _Opened | None:
    check_version(version)
    if not X.shape[0] and not any(len(own) for own in vectors.values()):
        return None
    X, env = _features(X, env_column)
    for name, own in (vectors | ({} if env is None else {"env": env})).items():
        own = as_environments(own, len(X)) if name == "env" else as_vector(own, name, len(X))
        if own.dtype == object:  # so that equal labels are one object
            codes, labels = pd.factorize(own, use_na_sentinel=False)
            own = labels[codes]
        vectors[name] = own.copy()  # as a view, it would keep the whole partition in memory
    types = {name: type_of(name, own) for name, own in pd.DataFrame(X, copy=False).items()}
    found = task(X)
    return _Opened(len(X), _mark(X), types, vectors, found)


def _reopen(env_column: Any, mark: bytes, task: Callable[..., Any], arguments: Any, X: Any) -> Any:
    X = _features(X, env_column)[0]
    if _mark(X) != mark:
        raise ValueError(
            "X gave other rows, or another order, than when it was last read, as it may after a "
            "shuffle or a merge. Write it to Parquet and read that, or call X.persist() first."
        )
    return task(X, *arguments)


def _features(X: Any, env_column: Any) -> tuple[Any, Any]:
    return split_env_column(on_host(as_table(X)), None, env_column)


def _mark(X: Any) -> bytes:
    some = pd.DataFrame(X, copy=False).iloc[np.linspace(0, len(X) - 1, _MARKED_ROWS).astype(int)]
    return f"{len(X)}".encode() + pd.util.hash_pandas_object(some, index=False).to_numpy().tobytes()


def _join(vectors: list[Any]) -> Any:
    return union_categoricals(vectors) if is_ordered(vectors[0]) else np.concatenate(vectors)
