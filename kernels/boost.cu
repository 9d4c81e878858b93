// A booster's running scores. The twin of gpuirf/_backends/cpu/boost.py, expression for expression.
#include "losses.cuh"

// From boosting.py.
constexpr int TARGET_SPAN = 128;
constexpr int TOTALS_SCALE = 32768;
constexpr int HESSIAN = 0;
constexpr int GRADIENT = 1;
constexpr int ERROR = 2;

INLINE i64 weighed(f64 weight, f64 amount) { return (i64)rint(weight * rint(amount)); }

// A thread owns a row, and fills its `running.expected`. `intercepts` is [outputs][envs].
KERNEL expect(Table table, Running running, const f64* intercepts) {
  const i64 n = table.n_rows, row = thread_in_grid();
  if (row >= n) return;
  const f64* own = intercepts + env_of(table.entries[row]);
  auto score_of = [&](int k) { return running.scores[k * n + row] + own[(i64)k * table.n_envs]; };
  f64* out = running.expected + row;
  f64 score = score_of(0);
  if (running.loss != SOFTMAX) {
    *out = score;
  } else {
    for (int k = 1; k < running.n_outputs; k++) score = larger(score, score_of(k));
    f64 total = 0.0;
    for (int k = 0; k < running.n_outputs; k++) total += out[k * n] = decay(score - score_of(k));
    for (int k = 0; k < running.n_outputs; k++) out[k * n] /= total;
  }
}

// A thread owns a row. `totals` is [outputs][envs][3], and starts at 0. Rows are sorted by
// environment, so most warps lie within one and add to it once.
KERNEL measure(Table table, Running running, i64* totals) {
  const i64 n = table.n_rows, row = smaller(thread_in_grid(), n - 1);
  const bool inside = thread_in_grid() < n;
  const int env = env_of(table.entries[row]);
  const bool mixed = __ballot_sync(ALL_LANES, env != __shfl_sync(ALL_LANES, env, 0));
  const f64 unit = running.one * TOTALS_SCALE, weight = running.weight[row];
  for (int k = 0; k < running.n_outputs; k++) {
    const Derivatives own =
        inside ? derivatives(running, running.y[row], running.expected[k * n + row], k, running.smoothing)
               : Derivatives{};
    auto add = [&](int which, f64 amount) {
      const i64 whole = weighed(weight, amount), sum = mixed ? whole : warp_sum(whole);
      if (mixed || lane_index() == 0) add_to(totals + ((i64)k * table.n_envs + env) * 3 + which, sum);
    };
    add(HESSIAN, own.h * unit);
    add(GRADIENT, own.g * unit);
    add(ERROR, own.error * unit);
  }
}

// A thread owns one row of one of the wave's outputs. `sums` is [the wave's outputs][rows][4].
KERNEL write_sums(Table table, Running running, Wave wave, i64* sums) {
  const i64 n = table.n_rows, at = thread_in_grid(), row = at % n;
  if (at / n > output_in_wave(wave, wave.n_trees - 1)) return;
  const int output = output_of(wave, 0) + (int)(at / n);
  const Derivatives own =
      derivatives(running, running.y[row], running.expected[output * n + row], output, running.smoothing);
  const f64 level = own.h > 0.0 ? 0.5 - 0.5 * (own.g / own.h) : 0.5;
  const f64 weight = running.weight[row], whole = larger(rint(own.h * running.one), 1.0);
  const f64 target = whole * TARGET_SPAN * level;
  sums[4 * at + WEIGHT] = larger(weighed(weight, whole), 1LL);
  sums[4 * at + TARGET] = weighed(weight, target);
  sums[4 * at + SQUARE] = weighed(weight, target * level);
  sums[4 * at + LEVEL] = (i64)(level * (f64)(1LL << 44));
}

// A thread owns one node of the level, and copies it into the store. A left child copies its split.
KERNEL store_level(Grown level, Store store) {
  const i64 own = thread_in_grid(), at = 2 * (store.at + level.first_split) + own;
  if (own >= 2LL * level.n_splits) return;
  if (level.splits && own % 2 == 0) store.splits[at / 2] = level.splits[own / 2];
  store.first[at] = level.first[own];
  for (int k = 0; k < 2; k++) {
    store.totals[2 * at + k] = level.totals[2 * own + k];
    if (store.bounds) store.bounds[2 * at + k] = level.bounds[2 * own + k];
  }
}

// The row's leaf, numbered within the wave.
INLINE i64 walk(const Table& table, const Store& store, int tree, i64 row) {
  const i32* first = store.first + 2 * store.at;
  const i64* totals = store.totals + 4 * store.at;
  i64 node = 2LL * tree;
  for (i64 s; (s = first[node]) >= 0;) {
    const Split& split = store.splits[store.at + s];
    const int code = table.columns[(i64)split.feature * table.n_rows + row];
    const bool left = code != MISSING_CODE              ? code <= (split.bin + split.next_bin) / 2
                      : split.missing == MISSING_UNSEEN ? totals[4 * s + WEIGHT] >= totals[4 * s + 2 + WEIGHT]
                                                        : split.missing == MISSING_LEFT;
    node = 2 * s + !left;
  }
  return node;
}

// A thread owns one row of one of the wave's outputs, and adds its trees' leaves in order. `leaf_of`
// is the last level's, whose first node is `last_level`. A row that stopped earlier, or was not drawn,
// is walked down instead. So is every row if `leaf_of` is null.
KERNEL add_leaves(Table table, Running running, Wave wave, Store store, const i32* leaf_of, i64 last_level) {
  const i64 n = table.n_rows, own = thread_in_grid() / n, row = thread_in_grid() % n;
  const i64 first = own * wave.trees_per_output - wave.first_tree % wave.trees_per_output;
  if (first >= wave.n_trees) return;
  f64* score = running.scores + (output_of(wave, 0) + own) * n + row;
  for (i64 tree = larger(first, 0LL); tree < smaller(first + wave.trees_per_output, (i64)wave.n_trees); tree++) {
    const int known = leaf_of ? leaf_of[tree * n + row] - 1 : -1;
    const i64 leaf = 2 * store.at + (known < 0 ? walk(table, store, (int)tree, row) : last_level + known);
    f64 value = (f64)store.totals[2 * leaf + TARGET] / (f64)store.totals[2 * leaf + WEIGHT];
    if (store.bounds) value = smaller(larger(value, store.bounds[2 * leaf]), store.bounds[2 * leaf + 1]);
    *score += store.shrinkage * (store.origin + store.unit * value);
  }
}
