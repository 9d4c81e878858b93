// Predict with many forests on the trees that they share, with nothing leaving the device. The twin of
// gpuirf/_backends/host/score.py, and of the reading of splits and nodes in extract.py.
#include "matrix.cuh"

constexpr int OUTPUTS_AT_ONCE = 4;

// The twin of `threshold_of` in thresholds.py.
INLINE f64 threshold_of(const Split& split, const Bins& bins) {
  if (split.bin == ALL_VALUES) return infinity();
  const f64* low = bins.low + split.feature * (N_CODES - 1LL);
  const f64* high = bins.high + split.feature * (N_CODES - 1LL);
  const f64 below = high[split.bin], above = low[split.next_bin], half = 0.5 * below + 0.5 * above;
  const f64 middle = below <= half && half < above && half > -infinity() ? half + 0.0 : below;
  const int code = first_where(split.bin + 1, split.next_bin, [&](int c) { return high[c] >= middle; });
  if (code == split.next_bin || low[code] > middle) return middle;
  i64 lean = 0;
  for (int c = 0; c < MISSING_CODE; c++)
    lean += bins.weight[split.feature * (i64)N_CODES + c] * ((c >= split.next_bin) - (c <= split.bin));
  return lean > 0 ? nextafter(middle, -infinity()) : middle;
}

INLINE i64 weight_of(const Grown& level, i64 node) {
  const i64* totals = level.totals + node * level.n_totals;
  i64 weight = totals[0];
  for (int k = 1; k < level.n_classes; k++) weight += totals[k];
  return weight;
}

INLINE f64 value_of(const Grown& level, i64 node, int output) {
  const i64* totals = level.totals + node * level.n_totals;
  const f64 weight = (f64)weight_of(level, node);
  if (level.n_classes && !level.bounds) return (f64)totals[output] / weight;
  f64 value = (f64)totals[1] / weight;  // of TARGET, or of the second of two classes
  if (level.bounds) value = smaller(larger(value, level.bounds[2 * node]), level.bounds[2 * node + 1]);
  return !level.n_classes ? level.origin + level.unit * value : output ? value : 1.0 - value;
}

// A thread owns one split of the level, and its children. It copies them into `trees`, tells the
// children's splits whose they are, and counts those for each forest that has them. Levels go in
// order. `next` are the next level's splits, and `n_nodes` is [n_wanted][all trees], from 0.
KERNEL link_level(Grown level, Bins bins, const Split* next, SharedTrees trees, i32* n_nodes) {
  const i64 own = thread_in_grid(), at = level.first_split + own;
  if (own >= level.n_splits) return;
  Owner owner = {trees.first_tree + (i32)own, 0};
  int until = trees.n_penalties;
  if (level.splits) {
    const Split split = level.splits[own];
    const bool missing_left = split.missing == MISSING_UNSEEN ? weight_of(level, 2 * own) >= weight_of(level, 2 * own + 1)
                                                               : split.missing == MISSING_LEFT;
    trees.forks[at] = {threshold_of(split, bins), 2u * split.feature + !missing_left, split.until};
    owner = trees.owners[at], until = split.until;
  }
  for (int side = 0; side < (level.splits ? 2 : 1); side++) {
    const i64 node = 2 * at + side;
    const int first = trees.first[node] = level.first[2 * own + side];
    for (int k = 0; k < trees.n_outputs; k++)
      trees.value[node * trees.n_outputs + k] = value_of(level, 2 * own + side, trees.first_output + k);
    if (first < 0) continue;
    for (int split = first, begin = owner.begin; begin < until; split++) {
      trees.owners[split] = {owner.tree, begin};
      begin = next[split - level.first_split - level.n_splits].until;
    }
    for (int w = 0; w < trees.n_wanted; w++) {
      const int penalty = trees.wanted[w].penalty - trees.first_penalty;
      if (owner.begin <= penalty && penalty < until && level.depth < trees.wanted[w].max_depth)
        atomicAdd(n_nodes + (i64)w * trees.all_trees + owner.tree, 2);
    }
  }
}

// A thread owns one row for one forest, and neighbours own the same row. So a warp reads one row of X,
// and a node that penalties share is one load. `total` is [n_rows][n_wanted][n_outputs], and gets the
// leaves' values in the order of the trees.
KERNEL add_leaves(Matrix X, const i64* rows, i64 n_rows, SharedTrees trees, f64* total) {
  if (thread_in_grid() >= n_rows * trees.n_wanted) return;
  const i64 row = rows[thread_in_grid() / trees.n_wanted];
  const Wanted wanted = trees.wanted[thread_in_grid() % trees.n_wanted];
  const int penalty = wanted.penalty - trees.first_penalty;
  if (penalty < 0 || penalty >= trees.n_penalties) return;
  const int n_trees = smaller(trees.n_trees, wanted.n_trees - trees.first_tree);
  f64* own = total + thread_in_grid() * trees.n_outputs;
  for (int output = 0; output < trees.n_outputs; output += OUTPUTS_AT_ONCE) {
    f64 sum[OUTPUTS_AT_ONCE];
#pragma unroll
    for (int k = 0; k < OUTPUTS_AT_ONCE; k++) sum[k] = output + k < trees.n_outputs ? own[output + k] : 0.0;
    for (int tree = 0; tree < n_trees; tree++) {
      u32 node = 2 * tree;
      for (int depth = 0, split; depth < wanted.max_depth && (split = __ldg(trees.first + node)) >= 0; depth++) {
        Fork fork = load_whole(trees.forks + split);
        while (fork.until <= penalty) fork = load_whole(trees.forks + ++split);
        node = 2u * split + goes_right(X, row, fork.column, fork.threshold);
      }
#pragma unroll
      for (int k = 0; k < OUTPUTS_AT_ONCE; k++)
        if (output + k < trees.n_outputs) sum[k] += __ldg(trees.value + (i64)node * trees.n_outputs + output + k);
    }
#pragma unroll
    for (int k = 0; k < OUTPUTS_AT_ONCE; k++)
      if (output + k < trees.n_outputs) own[output + k] = sum[k];
  }
}
