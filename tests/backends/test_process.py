"""Threads, forks, interrupts, unusual installs and the compile cache."""

import compileall
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import gpuirf
from gpuirf._backends import threads
from gpuirf._backends.choice import choose_backend
from gpuirf._backends.cpu import boost, predict
from gpuirf._backends.host import jit
from tests.helpers import assert_same_forest, make_table

X, y, env = make_table()
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")

FIT = """
import numpy as np
import gpuirf

def fit():
    train, _ = gpuirf.datasets.make_classification_task(100, random_state=0)
    forest = gpuirf.StableForestClassifier(4, backend="cpu", n_jobs=2, random_state=0)
    booster = gpuirf.StableBoostingClassifier(
        2, trees_per_round=50, invariance_penalty=1, backend="cpu", n_jobs=2, random_state=0
    )
    models = [own.fit(train.X, train.y, env=train.env) for own in (forest, booster)]
    return np.hstack([own.predict_proba(train.X) for own in models]).tobytes().hex()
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


def copy_package(folder):
    ignored = shutil.ignore_patterns("__pycache__")
    return Path(shutil.copytree(Path(gpuirf.__file__).parent, folder / "gpuirf", ignore=ignored))


# A prediction compiles little, and goes through the same cache as a fit.
PREDICT = """
import gc, pickle
import gpuirf
from numba.core import event

model, X, shares = pickle.load(open("case.pickle", "rb"))

def compiles_to_predict():
    with event.install_recorder("numba:compile") as compiles:
        assert (model.predict_proba(X) == shares).all()
    assert gc.isenabled()
    return bool(compiles.buffer)
"""


@pytest.fixture
def case(tmp_path):
    model = gpuirf.StableForestClassifier(3, backend="cpu").fit(X, y, env=env)
    (tmp_path / "case.pickle").write_bytes(pickle.dumps((model, X, model.predict_proba(X))))


@pytest.mark.slow
def test_it_works_with_nowhere_to_write_the_cache(case, tmp_path):
    # Not even root can make a folder where a file is.
    package = copy_package(tmp_path)
    blocked = package / "_backends" / "cpu" / "__pycache__"
    blocked.touch()
    (package / "_backends" / "host" / "__pycache__").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    script = "print(gpuirf.__file__, compiles_to_predict(), sep='\\n')"
    lines = run(PREDICT, script, folder=tmp_path, **homes)
    assert lines == [str(package / "__init__.py"), "True"]
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.slow
def test_the_cache_outlasts_a_new_install_of_the_same_sources(case, tmp_path):
    package = copy_package(tmp_path)
    shared = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_CPU_NAME": "generic"}
    assert run(PREDICT, "print(compiles_to_predict())", folder=tmp_path, **shared) == ["True"]
    for source in package.rglob("*.py"):
        source.touch()
    assert run(PREDICT, "print(compiles_to_predict())", folder=tmp_path, **shared) == ["False"]


@pytest.mark.slow
def test_a_zip_is_imported_and_cached(case, tmp_path):
    package = copy_package(tmp_path / "source")
    archive = shutil.make_archive(tmp_path / "packages", "zip", package.parent)
    script = "print(gpuirf.__file__, compiles_to_predict(), sep='\\n')"
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path))
    lines = run(PREDICT, script, folder=tmp_path, PYTHONPATH=archive, **homes)
    assert lines == [os.path.join(archive, "gpuirf", "__init__.py"), "True"]
    assert list(tmp_path.rglob("*.nbc"))


@pytest.mark.slow
def test_bytecode_alone_fits(expected, tmp_path):
    package = copy_package(tmp_path)
    compileall.compile_dir(package, quiet=1, legacy=True)
    for source in package.rglob("*.py"):
        source.unlink()
    lines = run(FIT, "print(gpuirf.__file__, fit(), sep='\\n')", folder=tmp_path, NUMBA_OPT="0")
    assert lines == [str(package / "__init__.pyc"), expected]


@pytest.mark.slow
@posix_only
def test_a_damaged_cache_is_mended_and_a_failed_write_is_no_error(case, tmp_path):
    script = """
        import resource, shutil
        from pathlib import Path

        def as_a_new_process():
            for f in gc.get_objects():
                if type(f).__name__ == "CPUDispatcher" and f.__module__.startswith("gpuirf"):
                    f._reset_overloads()
            return compiles_to_predict()

        def cut(data):
            return data[: len(data) // 2]

        def blot(data):
            return data[:2000] + bytes(byte ^ 1 for byte in data[2000:3000]) + data[3000:]

        print(compiles_to_predict(), as_a_new_process())
        for pattern, damage in ("*.nbi", cut), ("*.nbc", cut), ("*.nbc", blot):
            for path in Path("cache").rglob(pattern):
                path.write_bytes(damage(path.read_bytes()))
            print(as_a_new_process(), as_a_new_process())
        shutil.rmtree("cache")
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))  # like a full disk
        print(as_a_new_process(), as_a_new_process())
    """
    lines = run(PREDICT, script, folder=tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert lines == ["True False"] * 4 + ["True True"]


def test_processors_share_no_cache_file(monkeypatch):
    tags = {jit._cache_tag()}
    assert predict._walk.py_func.__qualname__.endswith(jit._cache_tag())
    monkeypatch.setattr(jit, "FEATURES", jit.FEATURES + ",+another")
    tags.add(jit._cache_tag())
    monkeypatch.setattr(jit, "PROCESSOR", "another")
    assert len(tags | {jit._cache_tag()}) == 3


def test_a_thread_that_outlives_the_main_one_fits(expected, tmp_path):
    script = """
        import threading

        def later():
            threading.main_thread().join()
            print(fit())

        threading.Thread(target=later).start()
    """
    assert run(FIT, script, folder=tmp_path) == [expected]


def test_a_fit_needs_no_new_thread(expected, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(boost, "_LONG_ROUND", 0)
    scope = {}
    exec(FIT, scope)
    assert scope["fit"]() == expected


def test_one_large_tree_needs_no_new_thread_and_fits_at_exit(expected, tmp_path):
    """The handler is the first one registered, and so runs last."""
    script = """
        import atexit, faulthandler, threading

        def fit():
            model = gpuirf.StableBoostingClassifier(
                2, trees_per_round=1, invariance_penalty=1, backend="cpu", n_jobs=2, random_state=0
            )
            faulthandler.dump_traceback_later(300, exit=True)
            print(model.fit(train.X, train.y, env=train.env).predict_proba(train.X).sum(axis=0))

        def refuse(thread):
            raise RuntimeError("can't start new thread")

        atexit.register(fit)
        import gpuirf

        train, _ = gpuirf.datasets.make_classification_task(5000, random_state=0)
        fit()
        start, threading.Thread.start = threading.Thread.start, refuse
        fit()
        threading.Thread.start = start
    """
    first, *others = run(script, folder=tmp_path)
    assert others == [first] * 2


def test_a_task_s_error_reaches_the_caller_and_cancels_the_rest():
    begun, release = [], threading.Event()

    def task(item):
        begun.append(item)
        return 1 / item if item == 0 else release.wait(60)

    with pytest.raises(ZeroDivisionError):
        list(threads.in_threads(task, range(50), 2))
    release.set()
    for thread in threading.enumerate():
        if thread.name == "gpuirf":
            thread.join(60)
            assert not thread.is_alive()
    assert len(begun) <= 3


@pytest.mark.parametrize(
    ("variables", "n_jobs", "wanted"),
    [
        ({}, -1, 8),
        ({}, None, 1),
        ({"OMP_NUM_THREADS": "1"}, -1, 1),
        ({"OMP_NUM_THREADS": "4,2"}, -2, 3),
        ({"OMP_NUM_THREADS": "6", "NUMBA_NUM_THREADS": "3"}, -1, 3),
        ({"OMP_NUM_THREADS": "64"}, -1, 8),
        ({"OMP_NUM_THREADS": ""}, -1, 8),
        ({"OMP_NUM_THREADS": "1"}, 5, 5),
    ],
)
def test_the_usual_variables_cap_the_default_threads(variables, n_jobs, wanted, monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 8)
    monkeypatch.setattr(os, "environ", variables)
    with threadpool_limits(8, user_api="openmp"):
        assert choose_backend("cpu", n_jobs).threads == wanted


def test_threadpoolctl_and_joblib_cap_the_default_threads():
    with threadpool_limits(1):
        assert choose_backend("cpu", -1).threads == 1
    with joblib.parallel_config("loky", n_jobs=2, inner_max_num_threads=1):
        assert joblib.Parallel()([joblib.delayed(threads.thread_count)(-1)]) == [1]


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


@pytest.mark.slow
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
        import itertools, os, signal, threading, time

        def workers():
            return [t for t in threading.enumerate() if t.name.startswith("gpuirf")]

        def interrupt():
            global sent
            sent = time.monotonic()
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        fit()
        train, _ = gpuirf.datasets.make_classification_task(20_000, random_state=0)
        forest = gpuirf.InvariantRandomForestClassifier(5000)
        booster = gpuirf.StableBoostingClassifier(
            5000, trees_per_round=500, invariance_penalty=1, max_instability=None
        )
        for model, n_jobs in itertools.product([forest, booster], [1, 2]):
            model.set_params(max_depth=None, max_features=None, backend="cpu", n_jobs=n_jobs)
            threading.Timer(0.3, interrupt).start()
            try:
                model.fit(train.X, train.y, env=train.env)
            except KeyboardInterrupt:
                for worker in workers():
                    worker.join()
                print(time.monotonic() - sent)
        print(fit())
        """,
        folder=tmp_path,
    )
    assert len(waits) == 4
    assert max(map(float, waits)) < 10
    assert after == expected
