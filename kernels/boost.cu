// A booster's running scores. The twin of gpuirf/_backends/cpu/boost.py, expression for expression.
// In every kernel, a thread owns a row of the table.
#include "losses.cuh"

// From boosting.py.
constexpr int TARGET_SPAN = 128;
constexpr int TOTALS_SCALE = 32768;
constexpr int HESSIAN = 0;
constexpr int GRADIENT = 1;
constexpr int ERROR = 2;

INLINE i64 weighed(f64 weight, f64 amount) { return (i64)rint(weight * rint(amount)); }

// `intercepts` is the row's own, with `n_envs` between outputs.
INLINE void expect(const Running& running, i64 row, i64 n_rows, const f64* intercepts, i64 n_envs) {
  auto score_of = [&](int k) { return running.scores[k * n_rows + row] + intercepts[k * n_envs]; };
  f64* out = running.expected + row;
  f64 score = score_of(0);
  if (running.loss != SOFTMAX) {
    *out = score;
  } else {
    for (int k = 1; k < running.n_outputs; k++) score = larger(score, score_of(k));
    f64 total = 0.0;
    for (int k = 0; k < running.n_outputs; k++) total += out[k * n_rows] = decay(score - score_of(k));
    for (int k = 0; k < running.n_outputs; k++) out[k * n_rows] /= total;
  }
}

// `intercepts` is [outputs][envs]. `totals` is [outputs][envs][3], and starts at 0. Rows are sorted
// by environment, so most warps lie within one and add to it once.
KERNEL measure(Table table, Running running, const f64* intercepts, f64 smoothing, i64* totals) {
  const i64 n = table.n_rows, row = smaller(thread_in_grid(), n - 1);
  const bool inside = thread_in_grid() < n;
  const int env = env_of(table.entries[row]);
  const bool mixed = __ballot_sync(ALL_LANES, env != __shfl_sync(ALL_LANES, env, 0));
  if (inside) expect(running, row, n, intercepts + env, table.n_envs);
  const f64 unit = running.one * TOTALS_SCALE, weight = running.weight[row];
  for (int k = 0; k < running.n_outputs; k++) {
    const Derivatives own =
        inside ? derivatives(running, running.y[row], running.expected[k * n + row], k, smoothing) : Derivatives{};
    auto add = [&](int which, f64 amount) {
      const i64 whole = weighed(weight, amount), sum = mixed ? whole : warp_sum(whole);
      if (mixed || lane_index() == 0) add_to(totals + ((i64)k * table.n_envs + env) * 3 + which, sum);
    };
    add(HESSIAN, own.h * unit);
    add(GRADIENT, own.g * unit);
    add(ERROR, own.error * unit);
  }
}

// `sums` is [rows][4].
KERNEL write_sums(Table table, Running running, i32 output, f64 smoothing, i64* sums) {
  const i64 n = table.n_rows, row = thread_in_grid();
  if (row >= n) return;
  const Derivatives own = derivatives(running, running.y[row], running.expected[output * n + row], output, smoothing);
  const f64 level = own.h > 0.0 ? 0.5 - 0.5 * (own.g / own.h) : 0.5;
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
