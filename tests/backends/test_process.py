"""Threads, forks, interrupts and the compile cache."""

import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import gpuirf
from tests.helpers import assert_same_forest, make_table

X, y, env = make_table()
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")

FIT = """
import numpy as np
import gpuirf

def fit():
    train, _ = gpuirf.datasets.make_classification_task(100, random_state=0)
    forest = gpuirf.StableForestClassifier(4, backend="cpu", n_jobs=2, random_state=0)
    return forest.fit(train.X, train.y, env=train.env).predict_proba(train.X).tobytes().hex()
"""


@pytest.fixture(scope="module")
def expected():
    """What `fit` gives in this process. Running it also fills the cache for the others."""
    scope = {}
    exec(FIT, scope)
    return scope["fit"]()


def run(*parts, folder, **variables):
    """Run a script in a new process, with `folder` first on its path, and return its lines."""
    result = subprocess.run(
        [sys.executable, "-c", "\n".join(map(textwrap.dedent, parts))],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_import_loads_nothing_and_a_second_process_compiles_nothing(expected, tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    lines = run(
        """
        import gc
        from numba.core import event

        def loaded():
            functions = [f for f in gc.get_objects() if type(f).__name__ == "CPUDispatcher"]
            return any(f.signatures for f in functions if f.__module__.startswith("gpuirf"))

        compiles = event.RecordingListener()
        event.register("numba:compile", compiles)
        """,
        FIT,
        "print(loaded(), fit(), loaded(), len(compiles.buffer), sep='\\n')",
        folder=tmp_path,
    )
    assert lines == ["False", expected, "True", "0"]


def test_a_fit_works_with_nowhere_to_write_the_cache(expected, tmp_path):
    # Not even root can make a folder where a file is.
    package = tmp_path / "gpuirf"
    source = Path(gpuirf.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    blocked = package / "_backends" / "cpu" / "__pycache__"
    blocked.touch()
    (package / "_backends" / "host" / "__pycache__").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    lines = run(
        FIT, "print(gpuirf.__file__, fit(), sep='\\n')", folder=tmp_path, NUMBA_OPT="0", **homes
    )
    assert Path(lines[0]).parent.samefile(package)
    assert lines[1] == expected
    assert not list(tmp_path.rglob("*.nbi"))


def test_threads_fit_at_once(backend):
    def fit(seed):
        forest = gpuirf.InvariantRandomForestClassifier(
            4, max_depth=3, backend=backend, random_state=seed
        )
        return forest, forest.fit(X, y, env=env).predict_proba(X)

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(fit, range(4)))
    for (a, shares), (b, other) in zip(together, map(fit, range(4)), strict=True):
        assert_same_forest(a, b)
        np.testing.assert_array_equal(shares, other)


@posix_only
def test_fit_fork_fit(expected, tmp_path):
    lines = run(
        FIT,
        """
        import multiprocessing

        print(fit())
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(fit).get(120))
        print(fit())
        """,
        folder=tmp_path,
    )
    assert lines == [expected] * 3


def test_a_grid_search_gives_the_same_scores_in_two_processes():
    forest = gpuirf.InvariantRandomForestClassifier(4, backend="cpu", random_state=0)
    scores = [
        GridSearchCV(forest, {"max_depth": [2, 4]}, cv=2, n_jobs=n_jobs, error_score="raise")
        .fit(X, y, env=env)
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    ]
    np.testing.assert_array_equal(*scores)


@posix_only
def test_ctrl_c_stops_a_fit_and_the_next_one_works(expected, tmp_path):
    *waits, after = run(
        FIT,
        """
        import os, signal, threading, time

        def workers():
            return [t for t in threading.enumerate() if t.name.startswith("gpuirf")]

        def interrupt():
            global sent
            sent = time.monotonic()
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        fit()
        train, _ = gpuirf.datasets.make_classification_task(20_000, random_state=0)
        for n_jobs in (1, 2):
            forest = gpuirf.InvariantRandomForestClassifier(
                5000, max_depth=None, max_features=None, backend="cpu", n_jobs=n_jobs
            )
            threading.Timer(0.5, interrupt).start()
            try:
                forest.fit(train.X, train.y, env=train.env)
            except KeyboardInterrupt:
                for worker in workers():
                    worker.join()
                print(time.monotonic() - sent)
        print(fit())
        """,
        folder=tmp_path,
    )
    assert len(waits) == 2
    assert max(map(float, waits)) < 10
    assert after == expected
