"""Entries and counter-based randomness. The twin of `kernels/sampling.cuh`.

Every draw is a hash of where it is made (seed, tree, path from the root, counter), never of when.
"""

from typing import Any

import numpy as np

from gpuirf._backends.protocol import CLASS_SHIFT, ENV_SHIFT, MAX_DRAWS, ROW_SHIFT
from gpuirf._model.limits import MAX_CLASSES, MAX_ENVS, MAX_ROWS
from gpuirf._types import Array

from .jit import entry_point, inline

u64: Any = np.uint64

# Counters of a tree's key, and of a node's: its two children come before its feature draws.
BOOTSTRAP, ROOT, SHARES = 0, 1, 2
FIRST_FEATURE = 2


@inline
def env_of(entry: int) -> int:
    return (entry >> ENV_SHIFT) & (MAX_ENVS - 1)


@inline
def class_of(entry: int) -> int:
    return (entry >> CLASS_SHIFT) & (MAX_CLASSES - 1)


@inline
def row_of(entry: int) -> int:
    return (entry >> ROW_SHIFT) & MAX_ROWS


@inline
def draws_of(entry: int) -> int:
    return entry & MAX_DRAWS


@inline
def derive(key: int, counter: int) -> int:
    """Output number `counter` of the SplitMix64 generator seeded with `key`."""
    z = u64(key) + u64(counter + 1) * u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@inline
def below(bits: int, n: int) -> Any:
    """floor(bits * n / 2**64), for n under 2**32: a uniform draw from range(n)."""
    low = (u64(bits) & u64(0xFFFFFFFF)) * u64(n)
    high = (u64(bits) >> u64(32)) * u64(n)
    return np.int64((high + (low >> u64(32))) >> u64(32))


@inline
def tree_key(seed: int, tree: int, purpose: int) -> int:
    return derive(derive(derive(seed, 0), tree), purpose)


@inline
def child_key(parent_key: int, parent_weight: float, weight: float, side: int) -> int:
    """Children are told apart by weight first, so that negating a column changes no draw."""
    return derive(
        parent_key, side if 2.0 * weight == parent_weight else 2.0 * weight < parent_weight
    )


@entry_point
def draw_uniform(seed: int, tree: int, out: Array) -> None:
    """Fill `out` with a tree's numbers in (0, 1] for the environments' shares."""
    key = tree_key(seed, tree, SHARES)
    for env in range(len(out)):
        out[env] = (below(derive(key, env), 2**30) + 1) / 2**30


@inline
def draw_places(
    seed: int, tree: int, bootstrap: bool, env_start: Array, draw_start: Array, drawn: Array
) -> None:
    """Count in `drawn` how often a tree takes each place."""
    key = tree_key(seed, tree, BOOTSTRAP)
    for place in range(env_start[-1]):
        drawn[place] = 0
    for env in range(len(env_start) - 1):
        first, size = env_start[env], env_start[env + 1] - env_start[env]
        for draw in range(draw_start[env], draw_start[env + 1]):
            pick = below(derive(key, draw), size) if bootstrap else draw - draw_start[env]
            drawn[u64(first + pick)] += 1
