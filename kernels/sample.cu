// Each tree's bootstrap, and each node's features.
#include "sampling.cuh"

// A thread owns a tree, and fills its `own_starts`. The twin of `draw_start` in bootstrap.py.
KERNEL share_draws(Table table, Wave wave, Draws draws) {
  if (thread_in_grid() >= wave.n_trees) return;
  const u64 key = tree_key(wave.seed, wave.first_tree + (int)thread_in_grid(), SHARES);
  auto usual = [&](int env) { return draws.starts[env + 1] - draws.starts[env]; };
  auto share = [&](int env) {
    const f64 uniform = (f64)(below(derive(key, env), 1 << 30) + 1) / (f64)(1 << 30);
    return uniform * uniform * (f64)usual(env);
  };
  f64 total = 0.0, so_far = 0.0;
  for (int env = 0; env < table.n_envs; env++) total += share(env);
  i64* own = draws.own_starts + thread_in_grid() * (table.n_envs + 1);
  i64 begin = 0, start = own[0] = 0;
  for (int env = 0; env < table.n_envs; env++) {
    so_far += share(env);
    const i64 end = (i64)rint(so_far / total * (f64)draws.starts[table.n_envs]);
    own[env + 1] = start += smaller(end - begin, MOST_SHARE * usual(env));
    begin = end;
  }
}

// A thread owns one draw of one tree's bootstrap.
KERNEL draw_places(Table table, Wave wave, Draws draws) {
  const i64 most = draws.starts[table.n_envs], tree = thread_in_grid() / most, draw = thread_in_grid() % most;
  if (tree >= wave.n_trees) return;
  const i64* starts = draws.own_starts ? draws.own_starts + tree * (table.n_envs + 1) : draws.starts;
  if (draw >= starts[table.n_envs]) return;
  const int env = first_where(0, table.n_envs, [&](int e) { return starts[e + 1] > draw; });
  const u64 bits = derive(tree_key(wave.seed, wave.first_tree + (int)tree, BOOTSTRAP), draw);
  const int pick = below(bits, (int)(draws.env_start[env + 1] - draws.env_start[env]));
  atomicAdd(draws.drawn + tree * table.n_rows + draws.env_start[env] + pick, 1u);
}

// Without the bootstrap, an environment's places are drawn in turn.
INLINE u32 times_drawn(const Table& table, const Draws& draws, i64 tree, i64 row) {
  if (draws.drawn) return draws.drawn[tree * table.n_rows + draws.place[row]];
  const int env = env_of(table.entries[row]);
  return draws.place[row] - draws.env_start[env] < draws.starts[env + 1] - draws.starts[env];
}

constexpr int BALANCE_ROWS = 64;

// A thread owns BALANCE_ROWS rows of one tree, and adds their draws to `counts`, which is
// [trees][classes] and starts at 0. Rows come in runs of one class, so it adds as each run ends.
KERNEL count_classes(Table table, Wave wave, Draws draws, i64* counts) {
  const i64 n = table.n_rows, per_tree = (n - 1) / BALANCE_ROWS + 1, tree = thread_in_grid() / per_tree;
  if (tree >= wave.n_trees) return;
  const i64 begin = thread_in_grid() % per_tree * BALANCE_ROWS, end = smaller(begin + BALANCE_ROWS, n);
  i64 in_run = 0;
  for (i64 row = begin; row < end; row++) {
    const int k = class_of(table.entries[row]);
    in_run += times_drawn(table, draws, tree, row);
    if (row + 1 < end && class_of(table.entries[row + 1]) == k) continue;
    add_to(counts + tree * table.n_classes + k, in_run);
    in_run = 0;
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
// The first row also writes the cut that makes the root, and counts it in `counters`, from 0.
KERNEL plant_trees(Table table, Rule rule, Wave wave, Draws draws, u64* entries, Cut* cuts, Counters* counters) {
  const i64 n = table.n_rows, tree = thread_in_grid() / n, row = thread_in_grid() % n;
  if (tree >= wave.n_trees) return;
  const u64 entry = table.entries[row] | times_drawn(table, draws, tree, row);
  entries[tree * n + row] = entry;
  if (rule.min_decrease > 0.0) {
    const i64* sums = table.sums + first_sum_of(table, wave, (int)tree);
    add_to(wave.root_weight + tree * table.n_envs + env_of(entry), weight_of(table, sums, wave, (int)tree, entry));
  }
  if (row) return;
  const i64 n_tiles = (n - 1) / wave.cut_tile + 1;
  atomicAdd(&counters->cuts_and_tiles, (1ULL << 32) + (u64)n_tiles);
  Cut cut = {};
  cut.from = cut.to = tree * n;
  cut.slot = 2 * tree * wave.n_penalties;
  cut.key = tree_key(wave.seed, wave.first_tree + (int)tree, ROOT);
  cut.lower = -infinity(), cut.upper = infinity();
  cut.size = (i32)n;
  cut.tree = (i32)tree;
  cut.stop_penalty = wave.n_penalties;
  cut.first_tile = (i32)(tree * n_tiles);
  cut.first_word = cut.feature = cut.large = -1;
  cuts[tree] = cut;
}

// A node's Fisher-Yates shuffle of the features, which a warp takes 32 steps at a time. Within those,
// a lane finds its feature by undoing the earlier lanes' swaps. `moved` has the places that earlier
// steps changed: the feature under the node's `stamp`, so that it need not be cleared between nodes.
struct Shuffle {
  const Wave& wave;
  u64* moved;
  u64 key, stamp;
  int first;        // the first of the steps
  int other;        // the place that this lane's step swaps with its own
  int taken, given;  // where the features that it takes and leaves there were before these steps
  bool last;        // whether no later lane has the same `other`

  INLINE int feature_at(int place) const {
    return first && moved[place] >> 32 == stamp ? (int)(u32)moved[place] : wave.features[place];
  }

  // This lane's feature. Lanes past the last step repeat it.
  INLINE int draw() {
    const int n_steps = smaller(32, wave.n_features - first), lane = smaller(lane_index(), n_steps - 1);
    given = first + lane;
    taken = other = given + below(derive(key, FIRST_FEATURE + given), wave.n_features - given);
    last = true;
    for (int i = n_steps - 1; i >= 0; i--) {
      const int theirs = __shfl_sync(ALL_LANES, other, i);
      if (i > lane && other == theirs) last = false;
      if (i < lane && taken == theirs) taken = first + i;
      if (i < lane && given == theirs) given = first + i;
    }
    return feature_at(taken);
  }

  INLINE void advance() {
    const int feature = feature_at(given);
    first += 32;
    __syncwarp();
    if (last && other >= first) moved[other] = stamp << 32 | (u32)feature;
    __syncwarp();
  }
};

INLINE bool varies(const Table& table, const u64* rows, int size, int feature) {
  const int code = code_of(table, rows[0], feature);
  for (i64 first = 0; first < size; first += 32) {
    const i64 i = first + lane_index();
    if (__ballot_sync(ALL_LANES, i < size && code_of(table, rows[i], feature) != code)) return true;
  }
  return false;
}

// List a node's features in the order drawn, without those that are hedged or constant in the table.
// If none varies in the node, the next one that does takes their place.
INLINE void draw_for_node(const Table& table, const Rule& rule, const Wave& wave, const Level& level, i64 index,
                          u64* moved) {
  Node& node = level.nodes[index];
  i32* drawn = level.features + index * rule.max_features;
  const bool hedging = wave.hedged && (wave.first_tree + node.tree) % 4 >= 2;
  Shuffle shuffle = {wave, moved, node.key, (u64)index + 1};
  bool found = rule.max_features == wave.n_features;
  int n_drawn = 0;
  for (;; shuffle.advance()) {
    const int feature = shuffle.draw(), rank = shuffle.first + lane_index();
    const bool usable = rank < wave.n_features && table.varies[feature] && !(hedging && wave.hedged[feature]);
    bool listed = usable && rank < rule.max_features;
    for (u32 left = __ballot_sync(ALL_LANES, usable); left && !found; left &= left - 1) {
      const int lane = __ffs(left) - 1;
      found = varies(table, level.entries + node.begin, node.size, __shfl_sync(ALL_LANES, feature, lane));
      if (found && shuffle.first + lane >= rule.max_features) n_drawn = 0, listed = lane == lane_index();
    }
    const u32 lanes = __ballot_sync(ALL_LANES, listed);
    if (listed) drawn[n_drawn + __popc(lanes & ((1u << lane_index()) - 1))] = feature;
    n_drawn += __popc(lanes);
    if (shuffle.first + 32 >= (found ? rule.max_features : wave.n_features)) break;
  }
  if (lane_index() == 0) node.n_drawn = found ? n_drawn : 0;
}

// A warp owns every `n_warps`-th node. `moved` is [n_warps][wave.n_features] and starts at 0. It is
// not read where there are at most 32 features.
KERNEL draw_features(Table table, Rule rule, Wave wave, Level level, i32 n_warps, u64* moved) {
  if (warp_in_grid() >= n_warps) return;
  u64* own = moved ? moved + warp_in_grid() * wave.n_features : nullptr;
  for (i64 index = warp_in_grid(); index < level.n_nodes; index += n_warps)
    if (level.nodes[index].open) draw_for_node(table, rule, wave, level, index, own);
}
