"""Compiling, start-up, one-row latency, how a forest's time grows with the input, the share of a
booster's fit that runs on one thread, and what AVX-512's shuffles gain.

python -m benchmarks.scaling [part ...] [--out FOLDER] [--released REVISION]
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from gpuirf._backends.cpu import intrinsics
from gpuirf._backends.host.jit import FEATURES

from .clock import seconds
from .contenders import CONTENDERS, KINDS, Settings
from .reporting import Table
from .speed import ROOT, copy_release
from .workloads import synthetic

_FIRST_FIT = """
import gpuirf
train, holdout = gpuirf.datasets.make_classification_task(1000, random_state=0)
gpuirf.StableForestClassifier(backend="cpu").fit(train.X, train.y, env=train.env).predict(holdout.X)
"""
_COMPILING = """
import time, gpuirf
train, _ = gpuirf.datasets.make_classification_task(200, random_state=0)

def fit():
    start = time.perf_counter()
    gpuirf.StableEnsembleClassifier(backend="cpu").fit(train.X, train.y, env=train.env)
    return time.perf_counter() - start

print(fit() - fit())
"""
_TURNS = 4  # that the two sides of a comparison take, so that a slow minute hits both
_TEN_TIMES = {
    "rows": {"n_rows": 1_000_000},
    "trees": {"n_trees": 1000},
    "environments": {"n_envs": 80},
}


def compiling(released: str | None) -> dict[str, float]:
    """How much longer an ensemble's first fit takes than its second, from an empty cache."""

    def measure(root: Path) -> float:
        with tempfile.TemporaryDirectory() as cache:
            env = os.environ | {"NUMBA_CACHE_DIR": cache}
            command = [sys.executable, "-c", _COMPILING]
            return float(subprocess.check_output(command, cwd=root, env=env))

    found = {"compiling": measure(ROOT), "compiling, released": math.nan}
    if released:
        with tempfile.TemporaryDirectory() as folder:
            copy_release(released, Path(folder))
            found["compiling, released"] = measure(Path(folder))
    return found


def start_up() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache}

        def process() -> None:
            subprocess.run([sys.executable, "-c", _FIRST_FIT], env=env, check=True)

        return {"first process": seconds(process, 1), "later process": seconds(process)}


def _forest(kind: str, n_trees: int = 100) -> Any:
    return CONTENDERS[f"gpuirf {kind}"].make(Settings(n_trees, 10, 7, 50, 2, False, 1e-3))


def one_row() -> dict[str, float]:
    train, _ = synthetic(200_000, 50)
    model = _forest("plain").fit(train.X, train.y, env=train.env)
    return {"one row": seconds(lambda: model.predict_proba(train.X[:1]), repeats=1000)}


def _fit_seconds(kind: str, n_rows: int = 100_000, n_trees: int = 100, n_envs: int = 8) -> float:
    train, _ = synthetic(n_rows, 50, n_envs)
    return seconds(lambda: _forest(kind, n_trees).fit(train.X, train.y, env=train.env), budget=1.5)


def growth() -> dict[str, float]:
    sizes = {"base": {}, **_TEN_TIMES}
    return {f"{k}, {name}": _fit_seconds(k, **size) for k in KINDS for name, size in sizes.items()}


def _apart(module: str, function: str, **variables: str) -> dict[str, float]:
    """What a function returns in a new process."""
    script = f"import json, benchmarks.{module} as own; print(json.dumps(own.{function}()))"
    command = [sys.executable, "-c", script]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | variables))


def fits_on_mid() -> dict[str, float]:
    """The least of three times."""
    train, _ = synthetic(200_000, 50)
    models = {f"{kind} forest": _forest(kind) for kind in ("plain", "invariant")}
    settings = Settings(100, 6, 7, 50, 2, False, 0)
    models["booster"] = CONTENDERS["gpuirf ordinary boosting"].make(settings)
    fits = {name: partial(own.fit, train.X, train.y, env=train.env) for name, own in models.items()}
    return {name: min(seconds(fit, 1) for _ in range(3)) for name, fit in fits.items()}


def shuffles_gain() -> dict[str, float]:
    """The grower takes no shuffle if Numba is told that one of their two extensions is lacking."""
    if not intrinsics.HAS_SHUFFLES:
        return {}
    without = FEATURES.replace("+avx512vbmi2", "-avx512vbmi2")
    turns = [
        {
            f"{name}, {title}": taken
            for title, features in (("no shuffles", without), ("shuffles", FEATURES))
            for name, taken in _apart("scaling", "fits_on_mid", NUMBA_CPU_FEATURES=features).items()
        }
        for _ in range(_TURNS)
    ]
    return {what: min(turn[what] for turn in turns) for what in turns[0]}


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """The docs' tables, from a results file."""
    taken = dict(zip(results["what"], results["seconds"], strict=True))
    times = {
        "a process that imports, fits and predicts, with nothing compiled": (
            f"{taken['first process']:.1f} s"
        ),
        "the same later; most of it is importing scikit-learn, pandas and Numba": (
            f"{taken['later process']:.1f} s"
        ),
        "predicting one row from 100 trees": f"{1000 * taken['one row']:.2f} ms",
    }
    now, then = (taken.get(what, math.nan) for what in ("compiling", "compiling, released"))
    if not math.isnan(now):
        share = "" if math.isnan(then) else f", {now / then:.2f} of the release's"
        times = {"compiling, at an ensemble's first fit": f"{now:.1f} s{share}"} | times
    factors = [
        [k, *(f"{taken[f'{k}, {name}'] / taken[f'{k}, base']:.1f}" for name in _TEN_TIMES)]
        for k in KINDS
    ]
    shares = [
        [
            name,
            f"{taken[f'{name}, work']:.1f}",
            f"{share:.1%}",
            f"{1 / (share + (1 - share) / 16):.0f}×",
        ]
        for name in ("mid", "large")
        if f"{name}, work" in taken
        for share in [taken[f"{name}, alone"] / taken[f"{name}, work"]]
    ]
    gains = [
        [name, f"{without:.2f}", f"{taken[what]:.2f}", f"{without / taken[what]:.2f}×"]
        for what in taken
        if (name := what.removesuffix(", shuffles")) != what
        for without in [taken[f"{name}, no shuffles"]]
    ]
    return {
        "one thread": (
            ["table", "seconds of work", "on one thread", "most gain on 16 cores"],
            shares,
        ),
        "shuffles": (["on mid", "seconds without", "with", "gain"], gains),
        "start-up": (["what", "time"], [list(pair) for pair in times.items()]),
        "growth": (["forest", *_TEN_TIMES], factors),
    }


def main(flags: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a folder for scaling.csv, saved after each part")
    parser.add_argument("parts", nargs="*", metavar="part")
    parser.add_argument("--released", help="a git revision or a checkout, to compile as well")
    args = parser.parse_args(flags)
    parts: dict[str, Callable[[], dict[str, float]]] = {
        "one-thread": partial(_apart, "one_thread", "measure"),
        "shuffles": shuffles_gain,
        "compiling": partial(compiling, args.released),
        "start-up": start_up,
        "one-row": one_row,
        "growth": growth,
    }
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no part {sorted(unknown)}; choose from {list(parts)}")
    file = args.out and args.out / "scaling.csv"
    taken = dict(pd.read_csv(file).to_numpy()) if file and file.exists() else {}
    for name in args.parts or parts:
        taken |= parts[name]()
        results = pd.DataFrame(taken.items(), columns=["what", "seconds"])
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            results.to_csv(file, index=False, float_format="%.4g")
    print(results.to_string(index=False))


if __name__ == "__main__":
    main()
