"""The forests' definitions, written from the formulas: slow, exact, and sharing no code with them.

Rows are plain tuples, sums are fractions, and every candidate split is tried by filtering lists.
"""

import math
from collections import Counter
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

HALF = Fraction(1, 2)


class Row(NamedTuple):
    x: tuple
    y: Any
    env: int
    draws: int
    weight: Fraction  # with its draws


class Split(NamedTuple):
    score: Fraction
    impurity: Fraction
    feature: int
    threshold: float
    missing_left: bool
    left: list
    right: list


# Randomness


def splitmix(key, counter):
    z = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def uniform(key, counter, n):
    return splitmix(key, counter) * n >> 64


def tree_keys(seed, tree):
    """The keys of a tree's bootstrap and of its root."""
    key = splitmix(splitmix(seed, 0), tree)
    return splitmix(key, 0), splitmix(key, 1)


def bootstrap(env, key):
    drawn = []
    for e in sorted(set(env)):
        members = [i for i, own in enumerate(env) if own == e]
        for _ in members:
            drawn.append(members[uniform(key, len(drawn), len(members))])
    return Counter(drawn)


def feature_order(key, n_features):
    order = list(range(n_features))
    for i in range(n_features):
        j = i + uniform(key, 2 + i, n_features - i)
        order[i], order[j] = order[j], order[i]
    return order


# Bins


def thresholds(column, weights, max_bins):
    mass = Counter()
    for value, weight in zip(column, weights, strict=True):
        if not math.isnan(value):
            mass[value] += Fraction(weight)
    values = sorted(mass)
    bins = list(range(len(values)))
    if len(values) > max_bins:
        # The share at which the weights, capped at one share each, fill the bins exactly.
        heaviest = sorted(mass.values(), reverse=True)
        share = min(sum(heaviest[h:]) / (max_bins - h) for h in range(max_bins))
        capped = [min(mass[value], share) for value in values]
        bins = [(sum(capped[:i]) + own / 2) // share for i, own in enumerate(capped)]
    cuts = []
    for (low, a), (high, b) in pairwise(zip(values, bins, strict=True)):
        if a != b:
            middle = low / 2 + high / 2
            cuts.append(middle if math.isfinite(middle) and middle < high else low)
    return cuts


# Scores


def weight(rows, k=None):
    return sum((row.weight for row in rows if k is None or row.y == k), Fraction(0))


def count(rows):
    return sum(row.draws for row in rows)


def mean(rows):
    return sum(row.weight * row.y for row in rows) / weight(rows)


def of_env(rows, env):
    return [row for row in rows if row.env == env]


class Definition:
    """One forest's rule, from its parameters."""

    def __init__(self, params, n_classes):
        self.params, self.n_classes = params, n_classes
        self.noise = 2 if params["bootstrap"] else 1

    def impurity(self, rows):
        if not rows:
            return Fraction(0)
        total = weight(rows)
        if self.n_classes:
            return 1 - sum((weight(rows, k) / total) ** 2 for k in range(self.n_classes))
        centre = mean(rows)
        return sum(row.weight * (row.y - centre) ** 2 for row in rows) / total

    def children(self, left, right):
        both = weight(left) * self.impurity(left) + weight(right) * self.impurity(right)
        return both / weight(left + right)

    def value(self, rows):
        if self.n_classes:
            return [weight(rows, k) / weight(rows) for k in range(self.n_classes)]
        return [mean(rows)]

    def over_pairs(self, rows, sides, loss):
        """Average a two-class loss over the classes, each against the commonest."""
        if self.n_classes == 2:
            return loss(sides, 1, 0)
        commonest = max(range(self.n_classes), key=lambda k: weight(rows, k))
        others = sorted({row.y for row in rows} - {commonest})
        total = 0
        for k in others:
            both = [(a, b) for a, b in sides if weight(a + b, k) and weight(a + b, commonest)]
            total += weight(rows, k) * loss(both, k, commonest) if both else 0
        return total / sum(weight(rows, k) for k in others)

    def invariant_loss(self, rows, sides):
        def ratio_loss(sides, one, zero):
            def rate(left, right, k):
                return (weight(left, k) + HALF) / (weight(left + right, k) + 1)

            ratios = [rate(*side, one) / rate(*side, zero) for side in sides]
            return max(ratios) / min(ratios) - 1

        if self.n_classes:
            return self.over_pairs(rows, sides, ratio_loss)
        shifts = [mean(left) - mean(left + right) if left else 0 for left, right in sides]
        centre = Fraction(sum(shifts)) / len(shifts)
        return sum((shift - centre) ** 2 for shift in shifts) / len(shifts)

    def stable_loss(self, rows, sides):
        def excess(effects):
            effects = [(effect, precision) for effect, precision in effects if precision]
            if len(effects) < 2:
                return 0
            centre = sum(e * p for e, p in effects) / sum(p for _, p in effects)
            q, k = sum(p * (e - centre) ** 2 for e, p in effects), len(effects) - 1
            return max(0, q - self.noise * (k + 2 * Fraction(math.sqrt(2 * k))))

        def odds_effect(left, right, one, zero):
            a, b, c, d = (weight(side, k) for side in (left, right) for k in (one, zero))
            odds = (a + HALF) * (d + HALF) / ((b + HALF) * (c + HALF))
            margins = (a + b) * (c + d) * (a + c) * (b + d)
            return 2 * (odds - 1) / (odds + 1), margins / (a + b + c + d) ** 3

        def mean_effect(left, right):
            precision = weight(left) * weight(right) / weight(left + right) / self.impurity(rows)
            return mean(left) - mean(right), precision

        if self.n_classes:
            q = self.over_pairs(rows, sides, lambda s, *k: excess(odds_effect(*e, *k) for e in s))
        else:
            q = excess(mean_effect(left, right) for left, right in sides if left and right)
        return self.impurity(rows) * q / weight(rows)

    def score(self, rows, left, right, root):
        """The split's score, or None if it is not allowed."""
        p, envs = self.params, sorted({row.env for row in rows})
        sides = [(of_env(left, e), of_env(right, e)) for e in envs]
        if min(count(left), count(right)) < p["min_samples_leaf"]:
            return None
        if any(count(child) < p["min_samples_env"] for side in sides for child in side):
            return None
        if p["min_impurity_decrease"]:
            decreases = [
                weight(a + b)
                / weight(of_env(root, e))
                * (self.impurity(a + b) - self.children(a, b))
                for e, (a, b) in zip(envs, sides, strict=True)
            ]
            worst = p.get("env_criterion") == "max"
            if (min(decreases) if worst else sum(decreases) / len(envs)) < p[
                "min_impurity_decrease"
            ]:
                return None
        if "env_criterion" in p:
            inside = [self.children(*side) for side in sides]
            return max(inside) if p["env_criterion"] == "max" else sum(inside) / len(inside)
        loss = self.stable_loss if "max_instability" in p else self.invariant_loss
        return self.children(left, right) + Fraction(p["invariance_penalty"]) * loss(rows, sides)

    def splits(self, rows, depth, key, cuts, root):
        """The node's allowed splits, best first."""
        p = self.params
        if depth == p["max_depth"] or len({row.y for row in rows}) == 1:
            return []
        if count(rows) < p["min_samples_split"]:
            return []
        found, varied = [], False
        for seen, feature in enumerate(feature_order(key, len(cuts))):
            if seen >= p["max_features"] and varied:
                break
            for threshold, missing_left, left, right in candidates(rows, feature, cuts[feature]):
                varied, score = True, self.score(rows, left, right, root)
                if score is not None:
                    impurity = self.children(left, right)
                    found.append(
                        Split(score, impurity, feature, threshold, missing_left, left, right)
                    )
        return sorted(found, key=lambda split: split[:2])  # stable, so ties keep their order


def candidates(rows, feature, cuts):
    """Each way to part the rows in two, once, by its lowest threshold."""
    missing = [row for row in rows if math.isnan(row.x[feature])]
    present = [row for row in rows if not math.isnan(row.x[feature])]
    sizes = {0, len(present)}
    for threshold in cuts:
        left = [row for row in present if row.x[feature] <= threshold]
        right = [row for row in present if row.x[feature] > threshold]
        if len(left) in sizes:
            continue
        sizes.add(len(left))
        if missing:
            yield threshold, True, left + missing, right
            yield threshold, False, left, right + missing
        else:
            yield threshold, weight(left) >= weight(right), left, right
    if missing and present:
        yield math.inf, False, present, missing


def predict(forest, x):
    """The mean leaf value for one row, by walking a fitted forest's arrays."""
    total = 0.0
    for root in forest.start[:-1]:
        node = root
        while forest.left[node] >= 0:
            value = x[forest.feature[node]]
            left = (
                forest.missing_left[node] if math.isnan(value) else value <= forest.threshold[node]
            )
            node = root + forest.left[node] + (not left)
        total = total + forest.value[node]
    return total / forest.n_trees
