"""Score every model, at its defaults, in environments that it was not trained on.

    python -m benchmarks.quality --data FOLDER --out benchmarks/results

Each seed draws a generated task again, and seeds the models. CatBoost takes far longer than all the
rest together, so leave it out of --models to keep its rows. With an empty --models, the tables are
printed and the picture is drawn from the rows that are there.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from gpuirf.datasets import Rows

from .models import MODELS, Case
from .quality_picture import draw
from .quality_tables import tables
from .recording import Row, arguments, record
from .reporting import print_tables
from .tasks import GENERATED, IN_TIME, REAL, load, score


def measure(label: str, case: Case) -> Row:
    fit, holdout = MODELS[label](case)
    cpu, wall = time.process_time(), time.perf_counter()
    model = fit()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    return {
        "task": case.name,
        "model": label,
        "seed": case.seed,
        "score": score(model, holdout),
        "dropped": len(getattr(model, "drop_reasons_", ())),
        "cpu_seconds": cpu,
        "seconds": wall,
        "threads": case.threads,
    }


def run(
    tasks: Sequence[str], models: Sequence[str], data: Path | None, seeds: int, threads: int
) -> Iterator[Row]:
    """The models take turns on each task, so that their times can be compared."""
    started = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}"
    _warm_up(models, threads)
    for name in tasks:
        labels = [m for m in models if name in IN_TIME or m != "LightGBM with the period"]
        for seed in range(seeds if labels else 0):
            if seed == 0 or name in GENERATED:
                task = load(name, data, seed)
            for label in labels:
                yield measure(label, Case(name, task, seed, threads)) | {"run": started}


def _warm_up(models: Sequence[str], threads: int) -> None:
    """Import and compile, so that no timed fit does."""
    for name in "one shortcut", "regression d=5":
        train, holdout = (Rows(*(part[::10] for part in rows)) for rows in load(name, None))
        for label in models:
            measure(label, Case(name, (train, holdout), 0, threads))


def main() -> None:
    args = arguments("quality", __doc__, tasks=[*GENERATED, *REAL], models=list(MODELS))
    rows = run(args.tasks, args.models, args.data, args.seeds, args.threads)
    results = record(rows, args.file, ["task", "model"], args.threads)
    print_tables(tables(results))
    if args.out:
        draw(results, args.out / "quality.png")


if __name__ == "__main__":
    main()
