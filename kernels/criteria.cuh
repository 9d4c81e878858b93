// Split scores from sums. The twin of gpuirf/_backends/cpu/criteria.py, expression for expression; the names
// are explained there. Compile with --fmad=false, or the last bits will differ.
#pragma once
#include "common.cuh"

struct Fold {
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

INLINE Fold ratio_add(Fold fold, f64 l1, f64 n1, f64 l0, f64 n0, f64 one) {
  const f64 half = 0.5 * one;
  const f64 ratio = ((l1 + half) * (n0 + one)) / ((l0 + half) * (n1 + one));
  const f64 lowest = fold.b > 0.0 ? smaller(fold.b, ratio) : ratio;
  return {larger(fold.a, ratio), lowest, fold.c, fold.d};
}

INLINE f64 ratio_loss(Fold fold) { return fold.b > 0.0 ? fold.a / fold.b - 1.0 : 0.0; }

INLINE Fold shift_add(Fold fold, f64 sl, f64 wl, f64 sr, f64 wr) {
  const f64 shift = (sl * wr - sr * wl) / (larger(wl, 1.0) * (wl + wr));
  const f64 first = fold.d > 0.0 ? fold.a : shift;
  const f64 gap = shift - first;
  return {first, fold.b + gap, fold.c + gap * gap, fold.d + 1.0};
}

INLINE f64 shift_loss(Fold fold) {
  const f64 mean = fold.b / fold.d;
  return larger(fold.c / fold.d - mean * mean, 0.0);
}

INLINE Fold vote_add(Fold fold, f64 sl, f64 wl, f64 sr, f64 wr) {
  const f64 a = sl * wr, b = sr * wl;
  return {fold.a + (a > b ? 1.0 : a < b ? -1.0 : 0.0), fold.b, fold.c, fold.d + 1.0};
}

INLINE f64 vote_loss(Fold fold, f64 impurity) { return impurity * (1.0 - fabs(fold.a) / fold.d); }

INLINE Fold effect_add(Fold fold, f64 effect, f64 precision) {
  const f64 moment = precision * effect;
  const f64 counted = precision > 0.0 ? 1.0 : 0.0;
  return {fold.a + precision, fold.b + moment, fold.c + moment * effect, fold.d + counted};
}

INLINE Fold odds_add(Fold fold, f64 l1, f64 n1, f64 l0, f64 n0) {
  const f64 r1 = n1 - l1, r0 = n0 - l0, n = n1 + n0;
  const f64 margins = (l1 + l0) * (r1 + r0) * (n1 * n0);
  const f64 effect = (l1 * r0 - l0 * r1) * (n * n) / larger(margins, 1.0);
  return effect_add(fold, smaller(larger(effect, -4.0), 4.0), margins * (1.0 / (n * n * n)));
}

INLINE Fold contrast_add(Fold fold, f64 sl, f64 wl, f64 sr, f64 wr) {
  const f64 effect = (sl * wr - sr * wl) / (larger(wl, 1.0) * larger(wr, 1.0));
  return effect_add(fold, effect, wl * wr / (wl + wr));
}

INLINE Fold evidence_add(Fold pairs, Fold fold, f64 chance) {
  const f64 common = fold.d > 1.0 ? fold.b * fold.b / fold.a : 0.0;
  const f64 degrees = fold.d - 1.0;
  const f64 excess = larger(fold.c - common - chance * degrees, 0.0);
  const f64 scatter = fold.d > 1.0 ? excess * fold.d / degrees : 0.0;
  return {pairs.a + common, pairs.b + scatter, pairs.c, pairs.d};
}

constexpr f64 AT_RISK = 0.95;

INLINE f64 lost_gain(Fold pairs, f64 gain, f64 chance) {
  const f64 doubt = pairs.b + chance;
  const f64 left = pairs.a > doubt ? 1.0 - sqrt(doubt / pairs.a) : 0.0;
  return AT_RISK * larger(gain, 0.0) * (1.0 - left * left);
}

template <int rule, class T> INLINE T without_loss(T nothing) {
  static_assert(rule == NO_LOSS, "This split rule has no loss for this task.");
  return nothing;
}

// The grower knows the losses only through these five. A rule that they lack does not compile.
template <int rule> INLINE Fold class_add(Fold fold, f64 l1, f64 n1, f64 l0, f64 n0, f64 one) {
  if constexpr (rule == INVARIANT) return ratio_add(fold, l1, n1, l0, n0, one);
  else if constexpr (rule == STABLE) return odds_add(fold, l1, n1, l0, n0);
  else return without_loss<rule>(fold);
}

template <int rule> INLINE Fold class_pair(Fold pairs, Fold fold, f64 share, f64 noise) {
  if constexpr (rule == INVARIANT) return {pairs.a + share * ratio_loss(fold), pairs.b, pairs.c, pairs.d};
  else if constexpr (rule == STABLE) return evidence_add(pairs, fold, noise);
  else return without_loss<rule>(pairs);
}

template <int rule> INLINE f64 class_loss(Fold pairs, f64 gain, f64 noise) {
  if constexpr (rule == INVARIANT) return pairs.a;
  else if constexpr (rule == STABLE) return lost_gain(pairs, gain, noise);
  else return without_loss<rule>(0.0);
}

template <int rule> INLINE Fold target_add(Fold fold, f64 sl, f64 wl, f64 sr, f64 wr) {
  if constexpr (rule == INVARIANT) return shift_add(fold, sl, wl, sr, wr);
  else if constexpr (rule == DIRECTIONAL) return vote_add(fold, sl, wl, sr, wr);
  else if constexpr (rule == STABLE) return contrast_add(fold, sl, wl, sr, wr);
  else return without_loss<rule>(fold);
}

template <int rule> INLINE f64 target_loss(Fold fold, f64 impurity, f64 w, f64 gain, f64 noise) {
  if constexpr (rule == INVARIANT) return shift_loss(fold);
  else if constexpr (rule == DIRECTIONAL) return vote_loss(fold, impurity);
  else if constexpr (rule == STABLE) {
    const f64 chance = noise * impurity;
    return lost_gain(evidence_add(Fold{}, fold, chance), gain, chance);
  } else return without_loss<rule>(0.0);
}
