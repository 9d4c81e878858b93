"""Our models and their peers, at matched trees, depth, features per node and threads."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gpuirf

# The share of rows in a bootstrap sample, for peers that sample without replacement.
_IN_BAG = 0.632


class Settings(NamedTuple):
    n_trees: int
    max_depth: int
    per_node: int
    n_features: int
    threads: int
    regression: bool
    penalty: float

    @property
    def task(self) -> str:
        return "Regressor" if self.regression else "Classifier"


class Contender(NamedTuple):
    module: str
    make: Callable[[Settings], Any]
    mean_nodes: Callable[[Any], float]
    on_gpu: bool = False
    released: bool = False  # it runs with an earlier revision of gpuirf
    group: str = "forests"  # or "boosters", at matched trees, or "defaults"

    @property
    def ours(self) -> bool:
        return self.module == "gpuirf"

    def available(self) -> bool:
        installed = importlib.util.find_spec(self.module) is not None
        return installed and (not self.on_gpu or gpuirf.cuda_status()[0])


def _usual(s: Settings) -> dict[str, Any]:
    return {"n_estimators": s.n_trees, "max_depth": s.max_depth, "random_state": 0}


def _ours(kind: str, backend: str, s: Settings) -> Any:
    shared = _usual(s) | {"max_features": s.per_node, "n_jobs": s.threads, "backend": backend}
    if kind == "stable":
        return getattr(gpuirf, f"StableForest{s.task}")(**shared)
    penalty = s.penalty if kind == "invariant" else 0
    forest = getattr(gpuirf, f"InvariantRandomForest{s.task}")
    return forest(**shared, invariance_penalty=penalty, min_samples_env=0)


def _like_sklearn(package: str, s: Settings) -> Any:
    forest = getattr(importlib.import_module(f"{package}.ensemble"), f"RandomForest{s.task}")
    extra = {"n_bins": 255} if package == "cuml" else {"n_jobs": s.threads}
    return forest(**_usual(s), max_features=s.per_node, **extra)


def _xgboost(device: str, s: Settings) -> Any:
    return getattr(importlib.import_module("xgboost"), f"XGBRF{s.task}")(
        **_usual(s),
        subsample=_IN_BAG,
        colsample_bynode=min(1.0, (s.per_node + 0.5) / s.n_features),
        min_child_weight=1e-3,
        tree_method="hist",
        max_bin=255,
        device=device,
        n_jobs=s.threads,
    )


def _lightgbm(s: Settings) -> Any:
    return getattr(importlib.import_module("lightgbm"), f"LGBM{s.task}")(
        **_usual(s),
        boosting_type="rf",
        subsample=_IN_BAG,
        subsample_freq=1,
        feature_fraction_bynode=s.per_node / s.n_features,
        num_leaves=min(2**s.max_depth, 2**17),
        min_child_samples=1,
        histogram_pool_size=2048,  # MB. With no limit, depth 30 asks for over 24 GB.
        n_jobs=s.threads,
        verbose=-1,
    )


def _our_booster(kind: str, s: Settings) -> Any:
    """The stable one also screens the features, and has the penalty. Neither runs a trial."""
    booster = getattr(gpuirf, f"StableBoosting{s.task}")(
        **_usual(s),
        learning_rate=0.1,
        trees_per_round=1,
        max_features=s.per_node,
        invariance_penalty=int(kind == "stable"),
        env_intercepts=False,
        ordered=False,
        n_jobs=s.threads,
        backend="cpu",
    )
    return booster if kind == "stable" else booster.set_params(max_instability=None)


def _our_default(name: str, s: Settings) -> Any:
    model = getattr(gpuirf, name + s.task)
    return model(n_jobs=s.threads, backend="cpu", random_state=0, verbose=0)


def _lightgbm_default(s: Settings) -> Any:
    return getattr(importlib.import_module("lightgbm"), f"LGBM{s.task}")(
        n_jobs=s.threads, random_state=0, verbose=-1
    )


def _xgboost_booster(s: Settings) -> Any:
    return getattr(importlib.import_module("xgboost"), f"XGB{s.task}")(
        **_usual(s),
        learning_rate=0.1,
        colsample_bynode=min(1.0, (s.per_node + 0.5) / s.n_features),
        tree_method="hist",
        max_bin=255,
        n_jobs=s.threads,
    )


def _lightgbm_booster(s: Settings) -> Any:
    return _lightgbm(s).set_params(boosting_type="gbdt", subsample=1.0, min_child_samples=20)


def _our_nodes(model: Any) -> float:
    return float(model.n_nodes_.mean())


def _sklearn_nodes(model: Any) -> float:
    return float(np.mean([tree.tree_.node_count for tree in model.estimators_]))


def _xgboost_nodes(model: Any) -> float:
    return float(np.mean([tree.count("\n") for tree in model.get_booster().get_dump()]))


def _lightgbm_nodes(model: Any) -> float:
    lines = model.booster_.model_to_string().splitlines()
    return float(np.mean([2 * int(x[11:]) - 1 for x in lines if x.startswith("num_leaves=")]))


KINDS = ("plain", "invariant", "stable")
CONTENDERS = {
    **{f"gpuirf {k}": Contender("gpuirf", partial(_ours, k, "cpu"), _our_nodes) for k in KINDS},
    **{
        f"released {k}": Contender("gpuirf", partial(_ours, k, "cpu"), _our_nodes, released=True)
        for k in ("plain", "invariant")
    },
    "oneDAL": Contender("sklearnex", partial(_like_sklearn, "sklearnex"), _sklearn_nodes),
    "XGBoost": Contender("xgboost", partial(_xgboost, "cpu"), _xgboost_nodes),
    "LightGBM": Contender("lightgbm", _lightgbm, _lightgbm_nodes),
    "scikit-learn": Contender("sklearn", partial(_like_sklearn, "sklearn"), _sklearn_nodes),
    **{
        f"gpuirf {k}, GPU": Contender("gpuirf", partial(_ours, k, "cuda"), _our_nodes, on_gpu=True)
        for k in KINDS
    },
    "cuML": Contender(
        "cuml",
        partial(_like_sklearn, "cuml"),
        lambda m: _sklearn_nodes(m.as_sklearn()),
        on_gpu=True,
    ),
    "XGBoost, GPU": Contender("xgboost", partial(_xgboost, "cuda"), _xgboost_nodes, on_gpu=True),
    **{
        f"gpuirf {k} boosting": Contender(
            "gpuirf", partial(_our_booster, k), _our_nodes, group="boosters"
        )
        for k in ("ordinary", "stable")
    },
    "XGBoost boosting": Contender("xgboost", _xgboost_booster, _xgboost_nodes, group="boosters"),
    "LightGBM boosting": Contender(
        "lightgbm", _lightgbm_booster, _lightgbm_nodes, group="boosters"
    ),
    **{
        f"gpuirf {k} defaults": Contender(
            "gpuirf", partial(_our_default, name), _our_nodes, group="defaults"
        )
        for k, name in (("booster", "StableBoosting"), ("ensemble", "StableEnsemble"))
    },
    "LightGBM defaults": Contender(
        "lightgbm", _lightgbm_default, _lightgbm_nodes, group="defaults"
    ),
}
