// A booster's running scores. The twin of gpuirf/_backends/cpu/boost.py, expression for expression.
// In every kernel, a thread owns a row of the table.
#include "sampling.cuh"

// From protocol.py.
constexpr int IDENTITY = 0;
constexpr int SIGMOID = 1;
constexpr int TARGET_SPAN = 128;
constexpr int MEASURE_SCALE = 32768;
constexpr int CURVATURE = 0;
constexpr int PULL = 1;
constexpr int ERROR = 2;

struct Slope {
  f64 g, h;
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

INLINE Slope pull_and_curvature(const Running& running, i64 row, f64 expected, int output) {
  const f64 y = running.y[row];
  if (running.link == IDENTITY) return {larger(smaller((y - expected) / running.reach, 1.0), -1.0), 1.0};
  const f64 g = (y == (running.link == SIGMOID ? 1 : output) ? 1.0 : 0.0) - expected;
  return {g, larger(4.0 * expected * (1.0 - expected), fabs(g))};
}

INLINE i64 weighed(f64 weight, f64 amount) { return (i64)rint(weight * rint(amount)); }

// `intercepts` is the row's own, with `n_envs` between outputs.
INLINE void expect(const Running& running, i64 row, i64 n_rows, const f64* intercepts, i64 n_envs) {
  auto score_of = [&](int k) { return running.scores[k * n_rows + row] + intercepts[k * n_envs]; };
  f64* out = running.expected + row;
  f64 score = score_of(0);
  if (running.link == IDENTITY) {
    *out = score;
  } else if (running.link == SIGMOID) {
    const f64 odds = decay(fabs(score));
    *out = (score < 0.0 ? odds : 1.0) / (1.0 + odds);
  } else {
    for (int k = 1; k < running.n_outputs; k++) score = larger(score, score_of(k));
    f64 total = 0.0;
    for (int k = 0; k < running.n_outputs; k++) total += out[k * n_rows] = decay(score - score_of(k));
    for (int k = 0; k < running.n_outputs; k++) out[k * n_rows] /= total;
  }
}

// `intercepts` is [outputs][envs]. `totals` is [outputs][envs][3], and starts at 0. Rows are sorted
// by environment, so most warps lie within one and add to it once.
KERNEL measure(Table table, Running running, const f64* intercepts, i64* totals) {
  const i64 n = table.n_rows, row = smaller(thread_in_grid(), n - 1);
  const bool inside = thread_in_grid() < n;
  const int env = env_of(table.entries[row]);
  const bool mixed = __ballot_sync(ALL_LANES, env != __shfl_sync(ALL_LANES, env, 0));
  if (inside) expect(running, row, n, intercepts + env, table.n_envs);
  const f64 unit = running.one * MEASURE_SCALE, weight = running.weight[row];
  for (int k = 0; k < running.n_outputs; k++) {
    const Slope own = inside ? pull_and_curvature(running, row, running.expected[k * n + row], k) : Slope{0.0, 0.0};
    auto add = [&](int which, f64 amount) {
      const i64 whole = weighed(weight, amount), sum = mixed ? whole : warp_sum(whole);
      if (mixed || lane_index() == 0) add_to(totals + ((i64)k * table.n_envs + env) * 3 + which, sum);
    };
    add(CURVATURE, own.h * unit);
    add(PULL, own.g * unit);
    add(ERROR, own.g * own.g * unit);
  }
}

// `sums` is [rows][4].
KERNEL write_sums(Table table, Running running, i32 output, i64* sums) {
  const i64 n = table.n_rows, row = thread_in_grid();
  if (row >= n) return;
  const Slope own = pull_and_curvature(running, row, running.expected[output * n + row], output);
  const f64 level = own.h > 0.0 ? 0.5 + 0.5 * (own.g / own.h) : 0.5;
  const f64 weight = running.weight[row], whole = larger(rint(own.h * running.one), 1.0);
  const f64 target = whole * TARGET_SPAN * level;
  sums[4 * row + WEIGHT] = larger(weighed(weight, whole), 1LL);
  sums[4 * row + TARGET] = weighed(weight, target);
  sums[4 * row + SQUARE] = weighed(weight, target * level);
  sums[4 * row + LEVEL] = (i64)(level * (f64)(1LL << 44));
}

// The trees' thresholds are codes.
KERNEL add_leaves(Table table, Running running, i32 output, Trees trees) {
  const i64 n = table.n_rows, row = thread_in_grid();
  if (row >= n) return;
  f64 score = running.scores[output * n + row];
  for (int tree = 0; tree < trees.n_trees; tree++) {
    for (u32 node = 0;;) {
      const Route route = load_whole(trees.routes + trees.start[tree] + node);
      if (route.left == node) {
        score += trees.value[trees.start[tree] + node];
        break;
      }
      const int code = table.columns[(route.column >> 1) * n + row];
      node = route.left + (code == MISSING_CODE ? route.column & 1 : code > route.threshold);
    }
  }
  running.scores[output * n + row] = score;
}
