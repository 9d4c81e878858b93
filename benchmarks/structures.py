"""Draw random problems, and list those on which a default model falls far behind LightGBM.

    python -m benchmarks.structures --out benchmarks/results

Real tables cover few shapes, and a fault can hide in a shape that none of them has. Each draw
crosses the traits of `Structure` at random. Unless it has a reversal, one rule holds in every
environment. The score is on new environments: R², which for classes is that of the probabilities
and for a deviance is D², or AUC where the target is rare.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from sklearn.metrics import d2_tweedie_score, r2_score, roc_auc_score

import gpuirf
from gpuirf._types import Array
from gpuirf.datasets import Rows

from .recording import Row, record
from .reporting import Table, print_tables

FAR_BEHIND, VERY_FAR_BEHIND = 0.1, 0.25
MODELS = {"ensemble": "StableEnsemble", "booster": "StableBoosting"}
_POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}
_CLASSES = {"two classes": 2, "rare class": 2, "five classes": 5}
_N_LABELS = 30


class Structure(NamedTuple):
    target: str
    rows: int
    columns: int
    envs: int
    between: float  # the share of each column's variance that lies between environments
    uneven: bool  # in their sizes
    ordered: bool
    products: bool  # of two columns
    switch: bool  # a column that is fixed in each environment turns an effect on
    levels: bool  # a column of labels, each with its own level
    slopes: bool  # and its own slope
    repeated: bool  # rows
    weighted: bool
    odd_last: bool  # the last training period reads too low
    reversal: bool  # a column follows the target less and less, and opposes it in the holdout

    @staticmethod
    def draw(rng: np.random.Generator) -> "Structure":
        def one(*options: Any) -> Any:
            return options[rng.integers(len(options))]

        def chance(p: float) -> bool:
            return bool(rng.random() < p)

        ordered, levels = chance(0.4), chance(0.45)
        return Structure(
            target=one(*["number"] * 4, "two classes", "five classes", *_CLASSES, *_POWERS),
            rows=one(1000, 4000),
            columns=one(6, 12, 40),
            envs=one(3, 6, 12, 40, 400),
            between=one(0.0, 0.2, 0.5, 0.9, 0.99),
            uneven=chance(0.5),
            ordered=ordered,
            products=chance(0.5),
            switch=chance(0.3),
            levels=levels,
            slopes=levels and chance(0.6),
            repeated=chance(0.2),
            weighted=chance(0.2),
            odd_last=ordered and chance(0.3),
            reversal=chance(0.1),
        )

    def traits(self) -> str:
        flags = [name for name, value in self._asdict().items() if value is True]
        sizes = f"{self.rows} × {self.columns}", f"{self.envs} environments"
        return ", ".join([self.target, *sizes, f"{self.between:.0%} between", *flags])


def make(seed: int) -> tuple[Structure, Rows, Array | None, Rows]:
    """A structure, its training rows and their weights, and 3,000 rows of 30 new environments."""
    rng = np.random.default_rng([30, seed])
    shape = Structure.draw(rng)
    sizes = rng.lognormal(0, 1.0 * shape.uneven, shape.envs)
    sizes = np.maximum(np.round(shape.rows * sizes / sizes.sum()).astype(int), 1)
    env = np.repeat(np.arange(shape.envs + 30), [*sizes, *[100] * 30])
    n, train = len(env), env < shape.envs
    centres = rng.normal(size=(shape.envs + 30, shape.columns))
    X = np.sqrt(shape.between) * centres[env]
    X += np.sqrt(1 - shape.between) * rng.normal(size=X.shape)
    X[:, 5] = env % 2 if shape.switch else X[:, 5]
    label = rng.integers(_N_LABELS, size=n)

    def signal() -> Array:
        a, b, c, d = rng.choice([-1, 1], 4) * rng.uniform(0.5, 1.5, 4)
        total = a * X[:, 0] + b * np.sin(2 * X[:, 1]) + 0.5 * c * np.abs(X[:, 2])
        total += shape.products * d * X[:, 2] * X[:, 3] + shape.switch * 2.5 * X[:, 4] * X[:, 5]
        total += shape.levels * rng.normal(size=_N_LABELS)[label]
        total += shape.slopes * rng.normal(0, 1.5, _N_LABELS)[label] * X[:, 0]
        return (total - total.mean()) / total.std()

    scores = np.column_stack([signal() for _ in range(5 if shape.target == "five classes" else 1)])
    scores[:, 0] -= 2 * shape.odd_last * (env == shape.envs - 1)
    y = _targets(shape.target, scores, rng)
    frame = pd.DataFrame(X).add_prefix("x")
    if shape.levels:
        frame["label"] = pd.Categorical(label)
    if shape.reversal:
        strength = np.where(train, np.interp(env, [0, shape.envs - 1], [2.0, -0.5]), -1.0)
        standing = special.ndtri(pd.Series(y).rank().to_numpy() / (n + 1))
        frame["shortcut"] = strength * standing / standing.std() + rng.normal(size=n)
    rows = np.flatnonzero(train)
    if shape.repeated:
        rows = rows.repeat(rng.integers(1, 6, len(rows)))
    weight = rng.lognormal(2, 1, len(rows)) if shape.weighted else None
    parts = [Rows(frame.iloc[own], y[own], env[own]) for own in (rows, np.flatnonzero(~train))]
    return shape, parts[0], weight, parts[1]


def _targets(kind: str, scores: Array, rng: np.random.Generator) -> Array:
    score, n = scores[:, 0], len(scores)
    mean = np.exp(0.7 * score.clip(-3, 3))
    if kind == "five classes":
        return (2 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    if kind in _CLASSES:
        noisy = 2.5 * score + rng.logistic(size=n)
        return (noisy > np.quantile(noisy, 0.97 if kind == "rare class" else 0.5)).astype(int)
    if kind == "poisson":
        return rng.poisson(3 * mean).astype(float)
    if kind == "tweedie":
        return rng.gamma(2 * rng.poisson(0.5 * mean), 100.0)
    return rng.gamma(4, mean) if kind == "gamma" else score + 0.4 * rng.normal(size=n)


def _score(model: Any, target: str, holdout: Rows) -> float:
    if target in _POWERS:
        return d2_tweedie_score(holdout.y, model.predict(holdout.X), power=_POWERS[target])
    if target not in _CLASSES:
        return r2_score(holdout.y, model.predict(holdout.X))
    one_hot = np.eye(_CLASSES[target])
    chances = model.predict_proba(holdout.X) @ one_hot[model.classes_]
    if target == "rare class":
        return roc_auc_score(holdout.y, chances[:, 1])
    return r2_score(one_hot[holdout.y], chances, multioutput="variance_weighted")


def measure(seed: int, models: Iterable[str]) -> Iterator[Row]:
    import lightgbm

    shape, train, weight, holdout = make(seed)
    if len(np.unique(train.y)) < 2 or len(np.unique(holdout.y)) < 2:
        return
    kind = "Classifier" if shape.target in _CLASSES else "Regressor"
    loss = shape.target if shape.target in _POWERS else None
    peer = getattr(lightgbm, "LGBM" + kind)(objective=loss, n_jobs=1, verbose=-1, random_state=seed)
    theirs = _score(peer.fit(train.X, train.y, sample_weight=weight), shape.target, holdout)
    options = {"ordered": shape.ordered, "n_jobs": 1, "backend": "cpu", "random_state": seed}
    for label in models:
        model = getattr(gpuirf, MODELS[label] + kind)(**options, **{"loss": loss} if loss else {})
        ours = _score(model.fit(train.X, train.y, weight, env=train.env), shape.target, holdout)
        yield {
            "seed": seed,
            "model": label,
            "score": ours,
            "lightgbm": theirs,
            "dropped": len(model.drop_reasons_),
            "traits": shape.traits(),
        }


def tables(results: pd.DataFrame) -> dict[str, Table]:
    results, counts = results.assign(lead=results["score"] - results["lightgbm"]), []
    slopes = results["traits"].str.contains("slopes")
    for model in MODELS:
        for group, rows in {"all": slopes | True, "without slopes": ~slopes}.items():
            if len(lead := results["lead"][rows & (results["model"] == model)]):
                behind = (lead < -FAR_BEHIND).sum(), (lead < -VERY_FAR_BEHIND).sum()
                spread = f"{lead.median():+.3f}", f"{lead.min():+.3f}"
                counts.append([model, group, len(lead), *behind, *spread])
    far = results[results["lead"] < -FAR_BEHIND].sort_values(["model", "lead"])
    listed = [[r.model, r.seed, f"{r.lead:+.2f}", r.dropped, r.traits] for r in far.itertuples()]
    header = ["draws", "over 0.1 behind", "over 0.25 behind", "median lead", "worst lead"]
    return {
        "structures": (["model", "structures", *header], counts),
        "far behind": (["model", "draw", "lead", "columns dropped", "structure"], listed),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.structures",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--out", type=Path, help="a folder for structures.csv")
    parser.add_argument("--draws", type=int, default=300, help="default: 300")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    args = parser.parse_args()
    rows = (row for seed in range(args.draws) for row in measure(seed, args.models))
    print_tables(tables(record(rows, args.out and args.out / "structures.csv", ["seed", "model"])))


if __name__ == "__main__":
    main()
