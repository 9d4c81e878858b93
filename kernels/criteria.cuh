// Split scores from sums. The twin of gpuirf/_backends/cpu/criteria.py, expression for expression; the names
// are explained there. Compile with --fmad=false, or the last bits will differ.
#pragma once
#include "common.cuh"

struct Accumulator {
  f64 a = 0.0, b = 0.0, c = 0.0, d = 0.0;
};

INLINE f64 gini(f64 pl, f64 wl, f64 pr, f64 wr) {
  const f64 a = larger(wl, 1.0), b = larger(wr, 1.0);
  return 2.0 * (pl * b + pr * a) / (a * b * (wl + wr));
}

INLINE f64 variance(f64 w, f64 s, f64 squares, f64 square_unit) {
  const f64 mean = s / w;
  return larger(squares / w * square_unit - mean * mean, 0.0);
}

INLINE f64 variance_gain(f64 sl, f64 wl, f64 sr, f64 wr) {
  const f64 gap = sl * wr - sr * wl, w = wl + wr;
  return gap * gap / (larger(wl, 1.0) * larger(wr, 1.0) * (w * w));
}

INLINE bool in_order(f64 direction, f64 left, f64 right, f64 lower, f64 upper) {
  const bool inside = smaller(left, right) >= lower && larger(left, right) <= upper;
  return inside && direction * (right - left) >= 0.0;
}

INLINE Accumulator ratio_add(Accumulator acc, f64 l1, f64 n1, f64 l0, f64 n0, f64 one) {
  const f64 half = 0.5 * one;
  const f64 ratio = ((l1 + half) * (n0 + one)) / ((l0 + half) * (n1 + one));
  const f64 lowest = acc.b > 0.0 ? smaller(acc.b, ratio) : ratio;
  return {larger(acc.a, ratio), lowest, acc.c, acc.d};
}

INLINE f64 ratio_disagreement(Accumulator acc) { return acc.b > 0.0 ? acc.a / acc.b - 1.0 : 0.0; }

INLINE Accumulator shift_add(Accumulator acc, f64 sl, f64 wl, f64 sr, f64 wr) {
  const f64 shift = (sl * wr - sr * wl) / (larger(wl, 1.0) * (wl + wr));
  const f64 first = acc.d > 0.0 ? acc.a : shift;
  const f64 gap = shift - first;
  return {first, acc.b + gap, acc.c + gap * gap, acc.d + 1.0};
}

INLINE f64 shift_disagreement(Accumulator acc) {
  const f64 mean = acc.b / acc.d;
  return larger(acc.c / acc.d - mean * mean, 0.0);
}

INLINE Accumulator vote_add(Accumulator acc, f64 sl, f64 wl, f64 sr, f64 wr) {
  const f64 a = sl * wr, b = sr * wl;
  return {acc.a + (a > b ? 1.0 : a < b ? -1.0 : 0.0), acc.b, acc.c, acc.d + 1.0};
}

INLINE f64 vote_disagreement(Accumulator acc, f64 impurity) { return impurity * (1.0 - fabs(acc.a) / acc.d); }

INLINE Accumulator effect_add(Accumulator acc, f64 effect, f64 precision) {
  const f64 moment = precision * effect;
  const f64 counted = precision > 0.0 ? 1.0 : 0.0;
  return {acc.a + precision, acc.b + moment, acc.c + moment * effect, acc.d + counted};
}

INLINE Accumulator odds_add(Accumulator acc, f64 l1, f64 n1, f64 l0, f64 n0) {
  const f64 r1 = n1 - l1, r0 = n0 - l0, n = n1 + n0;
  const f64 margins = (l1 + l0) * (r1 + r0) * (n1 * n0);
  const f64 effect = (l1 * r0 - l0 * r1) * (n * n) / larger(margins, 1.0);
  return effect_add(acc, smaller(larger(effect, -4.0), 4.0), margins * (1.0 / (n * n * n)));
}

INLINE Accumulator contrast_add(Accumulator acc, f64 sl, f64 wl, f64 sr, f64 wr) {
  const f64 effect = (sl * wr - sr * wl) / (larger(wl, 1.0) * larger(wr, 1.0));
  return effect_add(acc, effect, wl * wr / (wl + wr));
}

INLINE Accumulator evidence_add(Accumulator pairs, Accumulator acc, f64 chance) {
  const f64 common = acc.d > 1.0 ? acc.b * acc.b / acc.a : 0.0;
  const f64 degrees = acc.d - 1.0;
  const f64 excess = larger(acc.c - common - chance * degrees, 0.0);
  const f64 scatter = acc.d > 1.0 ? excess * acc.d / degrees : 0.0;
  return {pairs.a + common, pairs.b + scatter, pairs.c, pairs.d};
}

constexpr f64 AT_RISK = 0.95;

INLINE f64 lost_gain(Accumulator pairs, f64 gain, f64 chance) {
  const f64 uncertainty = pairs.b + chance;
  const f64 left = pairs.a > uncertainty ? 1.0 - sqrt(uncertainty / pairs.a) : 0.0;
  return AT_RISK * larger(gain, 0.0) * (1.0 - left * left);
}

template <int rule, class T> INLINE T without_disagreement(T nothing) {
  static_assert(rule == BASE_ONLY, "This split rule has no disagreement for this task.");
  return nothing;
}

// The grower knows the disagreements only through these five. A rule that they lack does not compile.
template <int rule> INLINE Accumulator class_add(Accumulator acc, f64 l1, f64 n1, f64 l0, f64 n0, f64 one) {
  if constexpr (rule == INVARIANT) return ratio_add(acc, l1, n1, l0, n0, one);
  else if constexpr (rule == STABLE) return odds_add(acc, l1, n1, l0, n0);
  else return without_disagreement<rule>(acc);
}

template <int rule> INLINE Accumulator class_pair(Accumulator pairs, Accumulator acc, f64 share, f64 noise) {
  if constexpr (rule == INVARIANT) return {pairs.a + share * ratio_disagreement(acc), pairs.b, pairs.c, pairs.d};
  else if constexpr (rule == STABLE) return evidence_add(pairs, acc, noise);
  else return without_disagreement<rule>(pairs);
}

template <int rule> INLINE f64 class_disagreement(Accumulator pairs, f64 gain, f64 noise) {
  if constexpr (rule == INVARIANT) return pairs.a;
  else if constexpr (rule == STABLE) return lost_gain(pairs, gain, noise);
  else return without_disagreement<rule>(0.0);
}

template <int rule> INLINE Accumulator target_add(Accumulator acc, f64 sl, f64 wl, f64 sr, f64 wr) {
  if constexpr (rule == INVARIANT) return shift_add(acc, sl, wl, sr, wr);
  else if constexpr (rule == DIRECTIONAL) return vote_add(acc, sl, wl, sr, wr);
  else if constexpr (rule == STABLE) return contrast_add(acc, sl, wl, sr, wr);
  else return without_disagreement<rule>(acc);
}

template <int rule> INLINE f64 target_disagreement(Accumulator acc, f64 impurity, f64 w, f64 gain, f64 noise) {
  if constexpr (rule == INVARIANT) return shift_disagreement(acc);
  else if constexpr (rule == DIRECTIONAL) return vote_disagreement(acc, impurity);
  else if constexpr (rule == STABLE) {
    const f64 chance = noise * impurity;
    return lost_gain(evidence_add(Accumulator{}, acc, chance), gain, chance);
  } else return without_disagreement<rule>(0.0);
}
