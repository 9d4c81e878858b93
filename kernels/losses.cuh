// A booster's losses, for one row. The twin of gpuirf/_backends/cpu/losses.py, expression for
// expression. gpuirf/_backends/boosting.py defines what each returns.
#pragma once
#include "sampling.cuh"

// LossKind, from boosting.py.
constexpr int SQUARED_ERROR = 0;
constexpr int LOGISTIC = 1;
constexpr int SOFTMAX = 2;
constexpr int QUANTILE = 3;
constexpr int TWEEDIE = 4;

struct Derivatives {
  f64 g, h, error;
};

// exp(-x) for x >= 0, from + and * alone.
INLINE f64 decay(f64 x) {
  const f64 t = smaller(x, 64.0) * (-1.0 / 256.0);
  f64 total = 1.0;
#pragma unroll
  for (int n = 10; n > 0; n--) total = 1.0 + total * (t * (1.0 / n));
#pragma unroll
  for (int i = 0; i < 8; i++) total *= total;
  return total;
}

INLINE f64 exponential(f64 x) {
  const f64 small = decay(fabs(x));
  return x < 0.0 ? small : 1.0 / small;
}

INLINE f64 within(f64 x, f64 limit) { return larger(smaller(x, limit), -limit); }

INLINE Derivatives squared_error(f64 y, f64 score, f64 max_step) {
  const f64 g = within((score - y) / max_step, 1.0);
  return {g, 1.0, g * g};
}

INLINE Derivatives log_loss(bool is_class, f64 probability) {
  const f64 g = probability - (is_class ? 1.0 : 0.0);
  return {g, larger(4.0 * probability * (1.0 - probability), fabs(g)), g * g};
}

INLINE Derivatives logistic(f64 y, f64 score) {
  const f64 odds = decay(fabs(score));
  return log_loss(y == 1.0, (score < 0.0 ? odds : 1.0) / (1.0 + odds));
}

INLINE Derivatives quantile(f64 y, f64 score, f64 level, f64 smoothing, f64 max_step) {
  const f64 slope = (y > score ? level : 1.0 - level) / larger(level, 1.0 - level);
  const f64 distance = smaller(fabs(y - score), max_step);
  const f64 size = slope * (smoothing / max_step);
  const f64 g = y > score ? -size : y < score ? size : 0.0;
  return {g, slope * (smoothing / larger(distance, smoothing)), slope * (distance / max_step)};
}

INLINE Derivatives tweedie(f64 y, f64 score, f64 power, f64 max_step, f64 most) {
  const f64 fitted = exponential((2.0 - power) * score);
  const f64 seen = power == 1.0 ? y : y * exponential((1.0 - power) * score);
  const f64 g = within((fitted - seen) / max_step, most);
  const f64 first = power == 2.0 ? score : (fitted - 1.0) / (2.0 - power);
  const f64 second = power == 1.0 ? -y * score : (seen - y) / (power - 1.0);
  return {g, larger(smaller(fitted, most), fabs(g)), within((first + second) * (1.0 / 64.0), most)};
}

// `value` is the row's score or, under softmax, its probability of class `output`.
INLINE Derivatives derivatives(const Running& own, f64 y, f64 value, int output, f64 smoothing) {
  if (own.loss == SQUARED_ERROR) return squared_error(y, value, own.max_step);
  if (own.loss == LOGISTIC) return logistic(y, value);
  if (own.loss == SOFTMAX) return log_loss(y == output, value);
  if (own.loss == QUANTILE) return quantile(y, value, own.parameter, smoothing, own.max_step);
  return tweedie(y, value, own.parameter, own.max_step, own.max_hessian);
}
