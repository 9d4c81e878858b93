"""Folders of Parquet files, which the workers of a Dask cluster read one file at a time."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from gpuirf._backends.threads import thread_count
from gpuirf._extras import import_extra
from gpuirf._reader.files import is_parquet
from gpuirf._reader.reading import IN_THE_SHELL, count, some
from gpuirf._training.partitions import Parts, check_alike, finish, type_of
from gpuirf._warnings import collecting, warn

from .training_rows import TrainingRows, as_training_rows, read_training_table

_MOST_WARNED = 3  # files


def add_scheduler(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="the Dask cluster to run on (default: for a folder, one on this machine)",
    )


@contextmanager
def connect(args: Namespace) -> Iterator[Any]:
    """A client. A local cluster has one worker, since each more would hold the codes again."""
    distributed = import_extra("distributed", "A folder, or --scheduler,", "dask")
    if args.scheduler:
        with distributed.Client(args.scheduler) as client:
            yield client
        return
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=thread_count(getattr(args, "n_jobs", -1)),
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",  # the scheduler serves HTTP anyway, so on any free port
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


class Folder:
    """The Parquet files with rows in a folder and those under it, in the order of their names."""

    def __init__(self, args: Namespace) -> None:
        parquet = import_extra("pyarrow.parquet", "Parquet", "cli")
        self._args, self._root = args, args.table.resolve()
        found = (path.relative_to(self._root) for path in self._root.rglob("*") if path.is_file())
        # Writers start the names of their notes and drafts with these.
        found = (path for path in found if not any(p.startswith(("_", ".")) for p in path.parts))
        self.files, others = list[Path](), []
        for path in sorted(found):
            try:
                if not is_parquet(path):
                    others.append(str(path))
                elif parquet.read_metadata(self._root / path).num_rows:
                    self.files.append(path)
            except ValueError as error:
                message = f"{args.table / path} is not readable as Parquet: {error}"
                raise ValueError(message) from error
        if not self.files:
            raise ValueError(
                f"{args.table} is a folder with no rows in any .parquet or .pq file. Name a "
                "folder of those, or a single file."
            )
        if others:
            warn(f"Left out {count(len(others), 'file')} not named .parquet: {some(others, 3)}.")
        self.names = [str(args.table / path) for path in self.files]

    def lazily(self, task: Callable[..., Any], *shared: Any) -> Parts:
        """For each file, the result of `task(args, *shared)` and its warnings.

        In those `args`, `table` is the file, `within` its path in the folder, and `keys` the
        columns that its folders stand for, as year=2024 does.
        """
        from dask import delayed

        tasks = []
        for path in self.files:
            keys = [part.partition("=")[0] for part in path.parent.parts if "=" in part]
            own = vars(self._args) | {"table": self._root / path, "within": path, "keys": keys}
            tasks.append(delayed(partial(_in_the_shell, task, Namespace(**own)))(*shared))
        return Parts(tasks, self.names)

    def each(self, client: Any, title: str, task: Callable[..., Any], *shared: Any) -> list[Any]:
        """The results of `lazily`. The first few files' warnings are given."""
        progress = "verbose" in self._args or sys.stderr.isatty()
        results = client.gather(finish(client, self.lazily(task, *shared), title, progress))
        warned = [(name, said) for name, (_, said) in zip(self.names, results, strict=True) if said]
        for name, said in warned[:_MOST_WARNED]:
            for message in said:
                warn(f"In {name}: {message}")
        if rest := [name for name, _ in warned[_MOST_WARNED:]]:
            warn(f"There were also warnings for {some(rest, 3)}.")
        return [result for result, _ in results]


def read_folder(client: Any, args: Namespace) -> tuple[TrainingRows, Parts]:
    """The rows to train on, whose `X` has only the columns, and the features as partitions."""
    folder = Folder(args)
    heads, roles, types, readings = zip(*folder.each(client, "Reading", _read_roles), strict=True)
    check_alike(types, folder.names)
    table = pd.concat(roles, keys=folder.names)
    for name in {name for own in roles for name in own.select_dtypes("category")}:
        table[name] = table[name].astype("category")
    features = folder.lazily(_read_features, tuple(heads[0]))
    rows = as_training_rows(args, table, heads[0], readings[0])
    return rows, features._replace(delayed=[own[0] for own in features.delayed])


def _in_the_shell(task: Callable[..., Any], args: Namespace, *shared: Any) -> tuple[Any, list[str]]:
    spelling = IN_THE_SHELL.set(True)
    try:
        with collecting() as said:
            return task(args, *shared), said
    finally:
        IN_THE_SHELL.reset(spelling)


def _read_roles(args: Namespace) -> tuple[Any, ...]:
    """A file's features without their rows, its other columns, every type, and how it was read."""
    roles, X, reading = read_training_table(args, keys=args.keys)
    types = {name: type_of(name, own) for name, own in (*roles.items(), *X.items())}
    types |= {name: f"number in {unit}" for name, unit in reading.units.items()}
    return X[:0].copy(), roles.copy(), dict(sorted(types.items())), reading


def _read_features(args: Namespace, names: tuple[str, ...]) -> pd.DataFrame:
    roles, X, _ = read_training_table(args, keys=args.keys)
    return X.loc[roles[[args.target, *args.env]].notna().all(axis=1), list(names)]
