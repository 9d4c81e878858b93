// Each tree's bootstrap, and each node's features.
#include "sampling.cuh"

// A thread owns one of `most_draws` draws of one tree. `env_start` is [n_envs + 1], and
// `draw_starts` [trees][n_envs + 1]. `drawn` is [trees][rows], by place, and starts at 0.
KERNEL draw_places(Table table, Wave wave, const i64* env_start, const i64* draw_starts,
                   i64 most_draws, i32 bootstrap, u32* drawn) {
  const i64 tree = thread_in_grid() / most_draws, draw = thread_in_grid() % most_draws;
  if (tree >= wave.n_trees) return;
  const i64* draw_start = draw_starts + tree * (table.n_envs + 1);
  if (draw >= draw_start[table.n_envs]) return;
  const int env = first_where(0, table.n_envs, [&](int e) { return draw_start[e + 1] > draw; });
  const u64 bits = derive(tree_key(wave.seed, wave.first_tree + (int)tree, BOOTSTRAP), draw);
  const int size = (int)(env_start[env + 1] - env_start[env]);
  const i64 pick = bootstrap ? below(bits, size) : draw - draw_start[env];
  atomicAdd(drawn + tree * table.n_rows + env_start[env] + pick, 1u);
}

constexpr int BALANCE_ROWS = 64;

// A thread owns BALANCE_ROWS rows of one tree, and adds their draws to `counts`, which is
// [trees][classes] and starts at 0. Rows come in runs of one class, so it adds as each run ends.
KERNEL count_classes(Table table, Wave wave, const i32* place, const u32* drawn, i64* counts) {
  const i64 n = table.n_rows, per_tree = (n - 1) / BALANCE_ROWS + 1, tree = thread_in_grid() / per_tree;
  if (tree >= wave.n_trees) return;
  const i64 begin = thread_in_grid() % per_tree * BALANCE_ROWS, end = smaller(begin + BALANCE_ROWS, n);
  i64 draws = 0;
  for (i64 row = begin; row < end; row++) {
    const int k = class_of(table.entries[row]);
    draws += drawn[tree * n + place[row]];
    if (row + 1 < end && class_of(table.entries[row + 1]) == k) continue;
    add_to(counts + tree * table.n_classes + k, draws);
    draws = 0;
  }
}

// A thread owns a tree, and fills its `wave.class_scale`. The twin of `class_scale` in bootstrap.py.
KERNEL scale_classes(Table table, Wave wave, const i64* counts) {
  if (thread_in_grid() >= wave.n_trees) return;
  const i64 first = thread_in_grid() * table.n_classes, stop = first + table.n_classes;
  i64 total = 0, n_present = 0;
  for (i64 k = first; k < stop; k++) total += counts[k], n_present += counts[k] > 0;
  for (i64 k = first; k < stop; k++) wave.class_scale[k] = (f64)total / (f64)(n_present * larger(counts[k], 1LL));
}

// A thread owns one row of one tree, and writes its entry to `entries`, which is [trees][rows].
// The first row also writes the cut that makes the root.
KERNEL plant_trees(Table table, Rule rule, Wave wave, const i32* place, const u32* drawn,
                   u64* entries, Cut* cuts) {
  const i64 n = table.n_rows, tree = thread_in_grid() / n, row = thread_in_grid() % n;
  if (tree >= wave.n_trees) return;
  const u64 entry = table.entries[row] | drawn[tree * n + place[row]];
  entries[tree * n + row] = entry;
  if (rule.min_decrease > 0.0)
    add_to(wave.root_weight + tree * table.n_envs + env_of(entry), weight_of(table, wave, (int)tree, entry));
  if (row) return;
  Cut cut = {};
  cut.from = cut.to = tree * n;
  cut.slot = 2 * tree * wave.n_penalties;
  cut.key = tree_key(wave.seed, wave.first_tree + (int)tree, ROOT);
  cut.lower = -infinity(), cut.upper = infinity();
  cut.size = (i32)n;
  cut.tree = (i32)tree;
  cut.stop_penalty = wave.n_penalties;
  cut.first_tile = (i32)(tree * ((n - 1) / wave.cut_tile + 1));
  cut.first_word = cut.feature = -1;
  cuts[tree] = cut;
}

// The feature that a node's Fisher-Yates shuffle puts at `rank`, found by undoing its swaps.
INLINE int feature_at(const Wave& wave, u64 key, int rank) {
  auto swapped = [&](int i) { return i + below(derive(key, FIRST_FEATURE + i), wave.n_features - i); };
  int at = swapped(rank);
  for (int i = rank - 1; i >= 0; i--) at = at == swapped(i) ? i : at;
  return wave.features[at];
}

INLINE bool varies(const Table& table, const u64* rows, int size, int feature) {
  if (!table.varies[feature]) return false;
  const int code = code_of(table, rows[0], feature);
  for (i64 first = 0; first < size; first += 32) {
    const i64 i = first + lane_index();
    if (__ballot_sync(ALL_LANES, i < size && code_of(table, rows[i], feature) != code)) return true;
  }
  return false;
}

// A warp owns a node, and a lane every 32nd of its features. If they are all constant in the node,
// the next one that is not takes the first one's place.
KERNEL draw_features(Table table, Rule rule, Wave wave, Level level) {
  const i64 index = warp_in_grid();
  if (index >= level.n_nodes || !level.nodes[index].open) return;
  const Node node = level.nodes[index];
  i32* drawn = level.features + index * rule.max_features;
  for (int rank = lane_index(); rank < rule.max_features; rank += 32)
    drawn[rank] = feature_at(wave, node.key, rank);
  if (rule.max_features == wave.n_features) return;
  for (int rank = 0, own = 0; rank < wave.n_features; rank++) {
    if (rank == rule.max_features) {  // the search is long, so first see that it can end well
      int j = 0;
      while (j < wave.n_features && !varies(table, level.entries + node.begin, node.size, wave.features[j])) j++;
      if (j == wave.n_features) return;
    }
    // A feature takes as many steps to find as its rank, so the lanes find 32 at a time.
    if (rank % 32 == 0) own = feature_at(wave, node.key, smaller(rank + lane_index(), wave.n_features - 1));
    const int feature = __shfl_sync(ALL_LANES, own, rank % 32);
    if (!varies(table, level.entries + node.begin, node.size, feature)) continue;
    if (rank >= rule.max_features && lane_index() == 0) drawn[0] = feature;
    return;
  }
}
