"""Check an estimator's parameters, before any work."""

import math
from collections.abc import Callable, Container, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

Test = Callable[[Any], bool]
LOSSES = ("squared_error", "absolute_error", "poisson", "gamma", "tweedie", "quantile")
_MAX_INT = 2**31 - 1


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _integer(low: int, high: int = _MAX_INT) -> Test:
    return lambda v: isinstance(v, Integral) and not _is_flag(v) and low <= int(v) <= high


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and not _is_flag(value) and 0 <= float(value) < math.inf


def _is_share(value: Any) -> bool:
    return _is_amount(value) and not isinstance(value, Integral) and 0 < value <= 1


def _one_of(*options: str | None) -> Test:
    return lambda v: (v is None or isinstance(v, str)) and v in options


def _any(*tests: Test) -> Test:
    return lambda v: any(test(v) for test in tests)


def _is_class_weights(value: Any) -> bool:
    return isinstance(value, Mapping) and all(map(_is_amount, value.values()))


def _is_directions(value: Any) -> bool:
    listed = np.array(list(value.values()) if isinstance(value, Mapping) else value, object)
    return listed.ndim == 1 and all(isinstance(v, Real) and v in (-1, 0, 1) for v in listed)


_NONE = _one_of(None)
_COUNT = "a whole number of 1 or more"
_SHARE = "a float in (0, 1]"
_AMOUNT = "a finite number of 0 or more"

_RULES: dict[str, tuple[Test, str]] = {
    "n_estimators": (_integer(1), _COUNT),
    "n_repeats": (_integer(1), _COUNT),
    "invariance_penalty": (_is_amount, _AMOUNT),
    "max_instability": (
        _any(_NONE, lambda v: _is_amount(v) and v > 0),
        "a finite number above 0, or None",
    ),
    "learning_rate": (lambda v: _is_amount(v) and 0 < v <= 1, "a number above 0 and at most 1"),
    "trees_per_round": (_integer(1), _COUNT),
    "split_rule": (_one_of("stable", "directional"), '"stable" or "directional"'),
    "known_envs": (_is_flag, "True or False"),
    "align_envs": (_is_flag, "True or False"),
    "gap": (_integer(0), "a whole number of 0 or more"),
    "ordered": (_is_flag, "True or False"),
    "loss": (_one_of(*LOSSES), f"one of {list(LOSSES)}"),
    "quantile": (_any(_NONE, lambda v: _is_amount(v) and 0 < v < 1), "a number between 0 and 1"),
    "tweedie_power": (lambda v: _is_amount(v) and 1 <= v <= 2, "a number from 1 to 2"),
    "env_intercepts": (_is_flag, "True or False"),
    "min_child_weight": (_is_amount, _AMOUNT),
    "env_criterion": (_one_of("max", "mean"), '"max" or "mean"'),
    "max_depth": (_any(_NONE, _integer(1)), f"{_COUNT}, or None"),
    "max_features": (
        _any(_one_of("sqrt", "log2", None), _integer(1), _is_share),
        f'{_COUNT}, {_SHARE}, "sqrt", "log2" or None',
    ),
    "min_samples_split": (_any(_integer(2), _is_share), f"a whole number above 1, or {_SHARE}"),
    "min_weight_fraction_leaf": (lambda v: _is_amount(v) and v <= 0.5, "a number from 0 to 0.5"),
    "min_samples_leaf": (_any(_integer(1), _is_share), f"{_COUNT}, or {_SHARE}"),
    "min_samples_env": (_integer(0), "a whole number of 0 or more"),
    "min_impurity_decrease": (_is_amount, _AMOUNT),
    "max_bins": (_integer(2, 255), "a whole number from 2 to 255"),
    "bootstrap": (_is_flag, "True or False"),
    "max_samples": (_any(_NONE, _integer(1), _is_share), f"{_COUNT}, {_SHARE}, or None"),
    "oob_score": (_any(_is_flag, callable), "True, False or a function of (y_true, y_pred)"),
    "warm_start": (_is_flag, "True or False"),
    "class_weight": (
        _any(_one_of("balanced", "balanced_subsample", None), _is_class_weights),
        f'a dict from class to {_AMOUNT}, "balanced", "balanced_subsample" or None',
    ),
    "env_column": (
        _any(_NONE, lambda v: isinstance(v, str), _integer(0)),
        "the name of a column, or None",
    ),
    "backend": (_one_of("auto", "cuda", "cpu"), '"auto", "cuda" or "cpu"'),
    "n_jobs": (
        _any(_NONE, _integer(1), _integer(-_MAX_INT, -1)),
        "a number of threads, -1 for all that are allowed, or None for one",
    ),
    "random_state": (
        _any(
            _NONE,
            _integer(0, 2**63 - 1),
            lambda v: isinstance(v, np.random.RandomState | np.random.Generator),
        ),
        "a whole number from 0 to 2**63 - 1, a NumPy RandomState or Generator, or None",
    ),
    "verbose": (_any(_is_flag, _integer(0)), "True, False or a whole number of 0 or more"),
    "monotonic_cst": (
        _any(_NONE, _is_directions),
        "a list with -1, 0 or 1 for each feature, a dict from column name to one of those, or None",
    ),
}


def check_parameters(parameters: Mapping[str, Any], may_be_auto: Container[str] = ()) -> None:
    """Raise a ValueError for the first bad value. A subclass's own parameters pass unchecked."""
    for name, value in parameters.items():
        if name not in _RULES:
            continue
        test, wanted = _RULES[name]
        if name in may_be_auto:
            test, wanted = _any(test, _one_of("auto")), f'{wanted}, or "auto"'
        if not test(value):
            raise ValueError(f"{name}={value!r} is not valid. It must be {wanted}.")
    if not parameters.get("bootstrap", True):
        for name in ("oob_score", "max_samples"):
            if parameters.get(name):
                raise ValueError(
                    f"{name}={parameters[name]!r} needs a bootstrap. "
                    f"Pass bootstrap=True, or leave {name} out."
                )


def seed_from(random_state: Any) -> int:
    """Reduce `random_state` to one integer. An integer stands for itself."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(_MAX_INT))
    return int((random_state or np.random).randint(_MAX_INT))
