"""What each member, rule and constant of the ensemble is worth: its score with that one changed.

    python -m benchmarks.ablation --data FOLDER --out benchmarks/results --seeds 1

A change is the variant's score less the ensemble's, with the same seed. So a part that earns its
place has more losses than wins here. Large tables are cut to 30,000 rows on each side, and
the mean takes each change within 0.03, so that no one table decides it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

from gpuirf._training.members import Recipe
from gpuirf.datasets import Rows

from .models import Case, ours
from .quality_tables import leads, tally
from .recording import Row, arguments, record
from .reporting import Table, print_tables
from .tasks import REAL, cut, load, score

WHOLE = "as it is"
_RECIPE = "_estimators.ensembles.BaseEnsemble._recipe"


class Variant(NamedTuple):
    patches: dict[str, Any]  # by their names in the package
    change_rows: Callable[[Rows], Rows] = lambda rows: rows
    in_time: bool = True


def _recipe(**changes: Any) -> Variant:
    return Variant({_RECIPE: replace(Recipe(), **changes)})


def _only(*names: str, **changes: Any) -> Variant:
    return _recipe(boosters=tuple(own for own in Recipe().boosters if own[0] in names), **changes)


def _without(name: str) -> Variant:
    return _only(*(own for own, _ in Recipe().boosters if own != name))


def _members(**changes: Any) -> Variant:
    return _recipe(boosters=tuple((n, own._replace(**changes)) for n, own in Recipe().boosters))


def _one_environment(rows: Rows) -> Rows:
    return rows._replace(env=np.zeros(len(rows.y), int))


VARIANTS = {
    WHOLE: Variant({}),
    "one ordinary booster, no environments": Variant(
        _only("ordinary", linear=False).patches, _one_environment, False
    ),
    "no environments: ordinary averaging": Variant({}, _one_environment, False),
    "periods taken as unordered": Variant({}, in_time=False),
    **{f"no {name} booster": _without(name) for name, _ in Recipe().boosters},
    "no linear model": _recipe(linear=False),
    "no penalty in any member": _members(penalty=0.0),
    "no column dropped or hedged": Variant(
        {"_training.selection._HIGH_STAKE": np.inf, "_training.selection._SOME_STAKE": np.inf}
    ),
    "no hedging": Variant({"_training.selection._SOME_STAKE": 0.15}),
    "dropping in place of hedging": Variant({"_training.selection._HIGH_STAKE": 0.025}),
    "odd last periods taken as usual": Variant(
        {"_training.period._count_usual": lambda training: len(training.envs)}
    ),
    "the priors as weights": _recipe(shrinkage=1e6),
    "weights not shrunk": _recipe(shrinkage=1e-6),
    "depth 6 in every member": _members(max_depth=6),
}


def measure(label: str, case: Case) -> float:
    variant, (train, holdout) = VARIANTS[label], case.task
    case = case._replace(task=(variant.change_rows(train), holdout))
    fit, holdout = ours("StableEnsemble", case)
    if not variant.in_time:
        fit.func.__self__.set_params(ordered=False)  # type: ignore[attr-defined]
    with ExitStack() as stack:
        for name, value in variant.patches.items():
            stack.enter_context(patch(f"gpuirf.{name}", value))
        return score(fit(), holdout)


def run(
    tasks: Sequence[str], variants: Sequence[str], data: Path, seeds: int, threads: int
) -> Iterator[Row]:
    for name in tasks:
        task = cut(load(name, data))
        for label in variants:
            for seed in range(seeds):
                found = measure(label, Case(name, task, seed, threads))
                yield {"task": name, "model": label, "seed": seed, "score": found}


def tables(results: pd.DataFrame) -> dict[str, Table]:
    rows = []
    for label in VARIANTS:
        if label != WHOLE and len(change := leads(results, label, WHOLE, REAL)):
            counts = tally(change)
            rows.append(
                [
                    label,
                    f"{counts['wins']}–{counts['losses']}",
                    f"{change.clip(-0.03, 0.03).mean():+.4f}",
                    f"{counts['worst']} ({counts['worst table']})",
                ]
            )
    return {"ablation": (["variant", "better–worse", "mean change", "worst change"], rows)}


def main() -> None:
    args = arguments("ablation", __doc__, tasks=list(REAL), variants=list(VARIANTS))
    rows = run(args.tasks, args.variants, args.data, args.seeds, args.threads)
    print_tables(tables(record(rows, args.file, ["task", "model"], args.threads)))


if __name__ == "__main__":
    main()
