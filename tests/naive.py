"""The forests' definitions, written from the formulas: slow, exact, and sharing no code with them.

Rows are plain records, sums are fractions, and every candidate split is tried by filtering lists.
"""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

HALF = Fraction(1, 2)


@dataclass(frozen=True)
class Row:
    x: tuple
    y: Any
    env: int
    draws: int
    weight: Fraction  # with its draws

    @cached_property
    def moments(self):
        return self.weight * self.y, self.weight * self.y**2


class Split(NamedTuple):
    score: Fraction
    impurity: Fraction
    feature: int
    threshold: float
    missing_left: bool
    left: list
    right: list
    bounds: tuple  # each child's


# Randomness


def splitmix(key, counter):
    z = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def uniform(key, counter, n):
    return splitmix(key, counter) * n >> 64


def tree_keys(seed, tree):
    """The keys of a tree's bootstrap, of its root and of its environments' shares."""
    key = splitmix(splitmix(seed, 0), tree)
    return splitmix(key, 0), splitmix(key, 1), splitmix(key, 2)


def resampled(sizes, key):
    """How many rows a tree draws of each environment, when it resamples those too."""
    weights = [(uniform(key, e, 2**30) + 1) ** 2 * size for e, size in enumerate(sizes)]
    ends = [round(Fraction(end * sum(sizes), sum(weights))) for end in accumulate(weights)]
    return [min(b - a, 3 * size) for (a, b), size in zip(pairwise([0, *ends]), sizes, strict=True)]


def bootstrap(env, key, shares_key=None):
    groups = [[i for i, own in enumerate(env) if own == e] for e in sorted(set(env))]
    sizes, drawn = list(map(len, groups)), []
    sizes = sizes if shares_key is None else resampled(sizes, shares_key)
    for members, size in zip(groups, sizes, strict=True):
        for _ in range(size):
            drawn.append(members[uniform(key, len(drawn), len(members))])
    return Counter(drawn)


def feature_order(key, n_features):
    order = list(range(n_features))
    for i in range(n_features):
        j = i + uniform(key, 2 + i, n_features - i)
        order[i], order[j] = order[j], order[i]
    return order


# Bins


class Bin(NamedTuple):
    low: float
    high: float
    weight: Fraction


def wide_gaps(values, max_bins):
    """The i whose gap from values[i] to values[i + 1] gets an edge."""
    window, wide = max(32, len(values) // max_bins), {}
    for i, (a, b) in enumerate(pairwise(values)):
        sides = values[: i + 1][-window:], values[i + 1 :][:window]
        spans = [side[-1] - side[0] for side in sides if len(side) == window]
        if spans and math.isfinite(b - a):
            wide[i] = b - a, min(spans)
    for bar in (2.0**power for power in range(-1, 1024)):
        wide = {i: (gap, span) for i, (gap, span) in wide.items() if gap > bar * span}
        if len(wide) <= max_bins // 8:
            return set(wide)
    return set()


def bins(column, weights, max_bins):
    mass = Counter()
    for value, weight in zip(column, weights, strict=True):
        if not math.isnan(value):
            mass[value] += Fraction(weight)
    values = sorted(mass)
    edges = set(range(len(values) - 1))
    if len(values) > max_bins:
        edges = wide_gaps(values, max_bins)
        n = max_bins - len(edges)
        # The share at which the weights, capped at one share each, fill n bins exactly.
        heaviest = sorted(mass.values(), reverse=True)
        share = min((sum(heaviest) - sum(heaviest[:h])) / (n - h) for h in range(n))
        capped = [min(mass[value], share) for value in values]
        ends = accumulate(capped)
        quantiles = [(end - own / 2) // share for end, own in zip(ends, capped, strict=True)]
        edges |= {i for i, (a, b) in enumerate(pairwise(quantiles)) if a != b}
    runs = [values[a + 1 : b + 1] for a, b in pairwise([-1, *sorted(edges), len(values) - 1])]
    return [Bin(run[0], run[-1], sum(mass[value] for value in run)) for run in runs if run]


def threshold(bins, below, above):
    """Midway between two bins. A middle inside a third bin goes toward the column's bulk."""
    middle = below.high / 2 + above.low / 2
    if not (math.isfinite(middle) and middle < above.low):
        return below.high
    taken = any(own.low <= middle <= own.high for own in bins if below < own < above)
    lean = sum(own.weight * ((own >= above) - (own <= below)) for own in bins)
    return math.nextafter(middle, -math.inf) if taken and lean > 0 else middle


# Scores


def total(fractions):
    """Their exact sum, over one denominator, which is far faster than adding them in turn."""
    ratios = [own.as_integer_ratio() for own in fractions]
    common = math.lcm(*(below for _, below in ratios))
    return Fraction(sum(above * (common // below) for above, below in ratios), common)


def weight(rows, k=None):
    return total([row.weight for row in rows if k is None or row.y == k])


def count(rows):
    return sum(row.draws for row in rows)


def mean(rows):
    return total(row.moments[0] for row in rows) / weight(rows)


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
        if self.n_classes:
            return (
                1 - total(weight(rows, k) ** 2 for k in range(self.n_classes)) / weight(rows) ** 2
            )
        return total(row.moments[1] for row in rows) / weight(rows) - mean(rows) ** 2

    def children(self, left, right):
        both = weight(left) * self.impurity(left) + weight(right) * self.impurity(right)
        return both / weight(left + right)

    def value(self, rows):
        if self.n_classes:
            return [weight(rows, k) / weight(rows) for k in range(self.n_classes)]
        return [mean(rows)]

    def pairs(self, rows, sides):
        """Each class against the commonest: its share, the environments with both, and the two."""
        if self.n_classes == 2:
            yield 1, sides, 1, 0
            return
        commonest = max(range(self.n_classes), key=lambda k: weight(rows, k))
        for k in sorted({row.y for row in rows} - {commonest}):
            both = [(a, b) for a, b in sides if weight(a + b, k) and weight(a + b, commonest)]
            if both:
                yield weight(rows, k) / (weight(rows) - weight(rows, commonest)), both, k, commonest

    def invariant_disagreement(self, rows, sides):
        def ratio_disagreement(sides, one, zero):
            def rate(left, right, k):
                return (weight(left, k) + HALF) / (weight(left + right, k) + 1)

            ratios = [rate(*side, one) / rate(*side, zero) for side in sides]
            return max(ratios) / min(ratios) - 1

        if self.n_classes:
            return sum(
                share * ratio_disagreement(*pair) for share, *pair in self.pairs(rows, sides)
            )
        shifts = [mean(left) - mean(left + right) if left else 0 for left, right in sides]
        centre = Fraction(sum(shifts)) / len(shifts)
        return sum((shift - centre) ** 2 for shift in shifts) / len(shifts)

    def directional_disagreement(self, rows, sides):
        gaps = [mean(left) - mean(right) for left, right in sides if left and right]
        votes = sum((gap > 0) - (gap < 0) for gap in gaps)
        return self.impurity(rows) * (1 - Fraction(abs(votes), len(sides)))

    def stable_disagreement(self, rows, sides):
        def odds_effect(left, right, one, zero):
            a, b, c, d = (weight(side, k) for side in (left, right) for k in (one, zero))
            n = a + b + c + d
            precision = (a + b) * (c + d) * (a + c) * (b + d) / n**3
            effect = precision and (a - (a + b) * (a + c) / n) / precision
            return min(max(effect, -4), 4), precision

        def mean_effect(left, right):
            precision = weight(left) * weight(right) / weight(left + right) / self.impurity(rows)
            return mean(left) - mean(right), precision

        if self.n_classes:
            comparisons = [
                [odds_effect(*side, one, zero) for side in both]
                for _, both, one, zero in self.pairs(rows, sides)
            ]
        else:
            comparisons = [[mean_effect(left, right) for left, right in sides if left and right]]
        common, uncertainty = 0, self.noise
        for effects in comparisons:
            effects = [(effect, precision) for effect, precision in effects if precision]
            if (m := len(effects)) > 1:
                precision = sum(p for _, p in effects)
                centre = sum(e * p for e, p in effects) / precision
                q = sum(p * (e - centre) ** 2 for e, p in effects)
                common += precision * centre**2
                uncertainty += max(0, q - self.noise * (m - 1)) * Fraction(m, m - 1)
        kept = max(0, 1 - Fraction(math.sqrt(uncertainty / common))) ** 2 if common else 0
        left, right = ([row for side in sides for row in side[i]] for i in (0, 1))
        return Fraction(95, 100) * (self.impurity(rows) - self.children(left, right)) * (1 - kept)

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
        if "env_criterion" not in p and not p["invariance_penalty"]:
            return self.children(left, right)
        if "env_criterion" in p:
            inside = [self.children(*side) for side in sides]
            return max(inside) if p["env_criterion"] == "max" else sum(inside) / len(inside)
        disagreement = (
            self.stable_disagreement if "max_instability" in p else self.invariant_disagreement
        )
        if p.get("split_rule") == "directional":
            disagreement = self.directional_disagreement
        return self.children(left, right) + Fraction(p["invariance_penalty"]) * disagreement(
            rows, sides
        )

    def clipped_value(self, rows, bounds):
        value = min(max(self.value(rows)[-1], bounds[0]), bounds[1])
        return [1 - value, value] if self.n_classes == 2 else [*self.value(rows)[:-1], value]

    def child_bounds(self, feature, threshold, left, right, bounds):
        """Each child's bounds on its value, or None if a monotonic constraint forbids the split."""
        constraints = self.params["monotonic_cst"]
        if constraints is None or constraints[feature] == 0 or threshold == math.inf:
            return bounds, bounds
        step = constraints[feature]
        low, high = [self.value(child)[-1] for child in (left, right)][::step]
        if not bounds[0] <= low <= high <= bounds[1]:
            return None
        return ((bounds[0], (low + high) / 2), ((low + high) / 2, bounds[1]))[::step]

    def splits(self, rows, depth, key, bins, root, bounds, ignored=()):
        """The node's allowed splits, best first. The `ignored` features count as constant."""
        p = self.params
        if depth == p["max_depth"] or len({row.y for row in rows}) == 1:
            return []
        if count(rows) < p["min_samples_split"]:
            return []
        found, varied = [], False
        for seen, feature in enumerate(feature_order(key, len(bins))):
            if seen >= p["max_features"] and varied:
                break
            if feature in ignored:
                continue
            for cut, missing_left, left, right in candidates(rows, feature, bins[feature]):
                varied, own = True, self.child_bounds(feature, cut, left, right, bounds)
                score = own and self.score(rows, left, right, root)
                if score is not None:
                    impurity = self.children(left, right)
                    found.append(
                        Split(score, impurity, feature, cut, missing_left, left, right, own)
                    )
        return sorted(found, key=lambda split: split[:2])  # stable, so ties keep their order


def candidates(rows, feature, bins):
    """Each way to part the rows in two, from the lowest threshold up."""
    missing = [row for row in rows if math.isnan(row.x[feature])]
    present = [row for row in rows if not math.isnan(row.x[feature])]
    held = [own for own in bins if any(own.low <= row.x[feature] <= own.high for row in present)]
    for below, above in pairwise(held):
        cut = threshold(bins, below, above)
        left = [row for row in present if row.x[feature] <= cut]
        right = [row for row in present if row.x[feature] > cut]
        if missing:
            yield cut, True, left + missing, right
            yield cut, False, left, right + missing
        else:
            yield cut, weight(left) >= weight(right), left, right
    if missing and present:
        yield math.inf, False, present, missing


def predict(forest, x):
    """The mean leaf value for one row, by walking a fitted forest's arrays."""
    leaves = 0.0
    for root in forest.start[:-1]:
        node = root
        while forest.left[node] >= 0:
            value = x[forest.feature[node]]
            left = (
                forest.missing_left[node] if math.isnan(value) else value <= forest.threshold[node]
            )
            node = root + forest.left[node] + (not left)
        leaves = leaves + forest.value[node]
    return leaves / forest.n_trees
