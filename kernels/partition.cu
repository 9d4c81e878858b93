// Part each cut's entries, keeping their order, and open its two children.
//
// Entries are taken in tiles. With tiles of 4, and L and R for the two sides:
//     entries      L R R L | R L L R | L R
//     count_sides  2       | 2       | 1      going left in the tile
//     open_nodes   0       | 2       | 4      going left before it; 5 in all
// so move_entries writes the second tile's left entries from 2 on, and its right ones from 5 + 4 - 2.
#include "criteria.cuh"
#include "sampling.cuh"

// Compiled for each VARIANT_CLASSES of sums.cuh.
constexpr bool REGRESSION = VARIANT_CLASSES == 0, MANY_CLASSES = VARIANT_CLASSES == 3;

constexpr u32 AT_ONCE = 4;  // entries that a lane loads before it needs the first

struct Tile {
  int cut, begin, end;  // `begin` and `end` count from the cut's first entry
};

INLINE int count_cuts(const Parting& parting) { return (int)(parting.counters->cuts_and_tiles >> 32); }
INLINE int count_tiles(const Parting& parting) { return (int)(u32)parting.counters->cuts_and_tiles; }

INLINE Tile find_tile(const Wave& wave, const Parting& parting, int tile) {
  const Cut* cuts = parting.cuts;
  const int c = first_where(0, count_cuts(parting), [&](int i) { return cuts[i].first_tile > tile; }) - 1;
  const int begin = (tile - cuts[c].first_tile) * wave.cut_tile;
  return {c, begin, begin + smaller(wave.cut_tile, cuts[c].size - begin)};
}

// What one lane adds to one child. `first` and `second` are its first two totals.
struct Share {
  i64 first = 0, second = 0;
  Extent extent = {};
  // Any later class is summed for as long as its run of entries lasts, to spare atomics.
  int run_class = 0;
  i64 run_weight = 0;

  INLINE void end_run(const Table& table, const Level& level, i64 node) {
    add_to(level.totals + node * table.n_totals + run_class, run_weight);
    run_weight = 0;
  }

  INLINE void add(const Table& table, const i64* sums, const Level& level, i64 node, u64 entry, i64 weight) {
    extent.drawn += draws_of(entry);
    if (!REGRESSION) {
      first += class_of(entry) == 0 ? weight : 0;
      second += class_of(entry) == 1 ? weight : 0;
      if (!MANY_CLASSES || class_of(entry) < 2) return;
      if (class_of(entry) != run_class) end_run(table, level, node);
      run_class = class_of(entry);
      run_weight += weight;
    } else {
      const u64 height = sums[row_of(entry) * table.n_sums + LEVEL];
      first += weight;
      second += sum_of(table, sums, entry, TARGET);
      extent.squares += sum_of(table, sums, entry, SQUARE);
      extent.highest = larger(extent.highest, height);
      extent.not_lowest = larger(extent.not_lowest, ~height);
    }
  }

  INLINE void hand_in(const Table& table, const Level& level, i64 node) {
    if (MANY_CLASSES) end_run(table, level, node);
    const i64 a = warp_sum(first), b = warp_sum(second), drawn = warp_sum((int)extent.drawn);
    Extent* out = level.extents + node;
    if (lane_index() == 0) {
      add_to(level.totals + node * table.n_totals, a);
      add_to(level.totals + node * table.n_totals + 1, b);  // 0, so untouched, with one class
      add_to(&out->drawn, drawn);
    }
    if (!REGRESSION) return;
    const i64 squares = warp_sum(extent.squares);
    const u64 highest = warp_max(extent.highest), not_lowest = warp_max(extent.not_lowest);
    if (lane_index() == 0) {
      add_to(&out->squares, squares);
      atomicMax(&out->highest, highest);
      atomicMax(&out->not_lowest, not_lowest);
    }
  }
};

// A warp owns a tile, and a lane every 32nd of its entries. It notes their sides, and adds them to
// the children's totals and extents.
KERNEL count_sides(Table table, Wave wave, Parting parting, Level level) {
  const i64 index = warp_in_grid();
  if (index >= count_tiles(parting)) return;
  const Tile tile = find_tile(wave, parting, (int)index);
  const Cut cut = parting.cuts[tile.cut];
  const i64* sums = table.sums + first_sum_of(table, wave, cut.tree);
  u32* goes_left = parting.goes_left + index * (wave.cut_tile / 32);
  Share left_share, right_share;
  int n_left = 0, to_missing = 0;
  const u8* column = table.columns + (i64)larger(cut.feature, 0) * table.n_rows;
  for (u32 first = tile.begin; first < (u32)tile.end; first += 32 * AT_ONCE) {
    u64 entries[AT_ONCE];
    int codes[AT_ONCE];
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; k++) {
      const u32 i = smaller(first + 32 * k + lane_index(), (u32)tile.end - 1);
      entries[k] = parting.entries[cut.from + i];
      codes[k] = cut.first_word < 0 ? 0 : gathered_code(parting.gathered + cut.first_word, parting.max_features, i);
    }
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; k++)
      if (cut.first_word < 0 && cut.feature >= 0) codes[k] = __ldg(column + row_of(entries[k]));
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; k++) {
      if (first + 32 * k >= (u32)tile.end) break;
      bool left = false;
      if (first + 32 * k + lane_index() < (u32)tile.end && draws_of(entries[k])) {
        const i64 weight = weight_of(table, sums, wave, cut.tree, entries[k]);
        left = codes[k] == MISSING_CODE ? cut.missing == MISSING_LEFT : codes[k] <= cut.bin;
        if (!left) to_missing = larger(to_missing, MISSING_CODE - codes[k]);
        if (left) left_share.add(table, sums, level, 2LL * tile.cut, entries[k], weight);
        else right_share.add(table, sums, level, 2LL * tile.cut + 1, entries[k], weight);
        if (REGRESSION && level.leaf_of)
          level.leaf_of[(i64)cut.tree * table.n_rows + row_of(entries[k])] = 1 + 2 * tile.cut + !left;
      }
      const u32 sides = __ballot_sync(ALL_LANES, left);
      if (lane_index() == 0) goes_left[(first - tile.begin) / 32 + k] = sides;
      n_left += __popc(sides);
    }
  }
  to_missing = warp_max(to_missing);
  if (lane_index() == 0) {
    parting.tile_left[index] = n_left;
    atomicMax(&level.extents[2LL * tile.cut + 1].to_missing, (u64)to_missing);
  }
  left_share.hand_in(table, level, 2LL * tile.cut);
  right_share.hand_in(table, level, 2LL * tile.cut + 1);
}

// Fills the node's weight, impurity and reference. Returns whether its targets differ.
INLINE bool weigh(const Table& table, const i64* totals, const Extent& extent, Node& node) {
  node.reference = 0;
  if (REGRESSION) {
    node.weight = (f64)totals[WEIGHT];
    node.impurity = variance(node.weight, (f64)totals[TARGET], (f64)extent.squares, table.square_unit);
    return extent.highest != ~extent.not_lowest;
  }
  f64 weight = 0.0, pairs = 0.0;
  for (int k = 0; k < table.n_classes; k++) {
    pairs += (f64)totals[k] * weight;
    weight += (f64)totals[k];
    if (totals[k] > totals[node.reference]) node.reference = k;
  }
  node.weight = weight;
  node.impurity = gini(pairs, weight, 0.0, 0.0);
  return pairs > 0.0;
}

// A child has its parent's bounds. A split on a constrained feature parts them at the children's middle.
INLINE void bound(const Wave& wave, const Cut& cut, const i64* both_totals, int side, Node& node) {
  node.lower = cut.lower, node.upper = cut.upper;
  if (!wave.monotonic || cut.feature < 0 || cut.bin == ALL_VALUES) return;
  auto value = [&](const i64* totals) { return (f64)totals[1] / (f64)(REGRESSION ? totals[0] : totals[0] + totals[1]); };
  const f64 middle = 0.5 * (value(both_totals) + value(both_totals + 2));
  const int toward = wave.monotonic[cut.feature] * (2 * side - 1);  // 1 for the child of higher values
  if (toward > 0) node.lower = middle;
  if (toward < 0) node.upper = middle;
}

// Puts an open node on the lists of the kernels that will count and score it. If its cut `subtracts`,
// the larger child is the remainder, and so the other is counted as a large one whatever its size.
INLINE void enqueue(const Wave& wave, const Level& level, const Cut& cut, bool subtracts, int index, Node& node) {
  Counters* counters = level.counters;
  const bool tiny = node.size <= wave.tiny_rows;
  if (tiny) level.tiny_nodes[atomicAdd(&counters->tiny_nodes, 1ULL)] = index;
  else level.block_nodes[atomicAdd(&counters->block_nodes, 1ULL)] = index;
  const int sibling_size = cut.size - node.size;
  if (subtracts && (node.size > sibling_size || (node.size == sibling_size && index % 2))) {
    const int before = (int)atomicAdd(&counters->remainders, 1ULL);
    node.large = level.first_remainder + before;
    level.remainders[before] = {index, cut.large};
  } else if (subtracts || (!tiny && node.size >= level.large.rows)) {
    const u64 n_tiles = (node.size - 1) / level.large.tile + 1;
    const u64 before = atomicAdd(&counters->large_and_tiles, (1ULL << 32) + n_tiles);
    node.large = (i32)(before >> 32);
    level.large_nodes[node.large] = {index, (i32)(u32)before};
  } else if (!tiny) {
    node.first_quad = (i64)atomicAdd(&counters->quads, (u64)(node.size - 1) / 4 + 1);
  }
}

// A warp owns a cut. It sums the cut's tiles, and then lanes 0 and 1 each write a child. A level may
// have room for more cuts than there are.
KERNEL open_nodes(Table table, Rule rule, Wave wave, Parting parting, Level level) {
  const int side = lane_index();
  const i64 index = 2 * warp_in_grid() + side;
  if (warp_in_grid() >= count_cuts(parting)) {
    if (side < 2 && index < level.n_nodes) level.nodes[index].open = 0, level.first[index] = -1;
    return;
  }
  const Cut cut = parting.cuts[warp_in_grid()];
  const int n_tiles = (cut.size - 1) / wave.cut_tile + 1;
  i32* tile_left = parting.tile_left + cut.first_tile;
  int n_left = 0;
  for (int first = 0; first < n_tiles; first += 32) {
    const int tile = first + lane_index(), own = tile < n_tiles ? tile_left[tile] : 0;
    const int before = n_left + warp_sum_before(own);
    if (tile < n_tiles) tile_left[tile] = before;
    n_left = __shfl_sync(ALL_LANES, before + own, 31);
  }

  const Extent extent = side < 2 ? level.extents[index] : Extent{};
  Node node = {};
  node.open = level.depth < rule.max_depth && extent.drawn >= larger(rule.min_samples_split, 2) &&
              weigh(table, level.totals + index * table.n_totals, extent, node);
  const bool both_open = __ballot_sync(ALL_LANES, node.open) == 3;
  if (side > 1) return;
  node.begin = cut.to + (side ? n_left : 0);
  node.size = side ? cut.size - n_left : n_left;
  node.slot = cut.slot + side * (cut.stop_penalty - cut.first_penalty);
  node.tree = cut.tree;
  node.first_sum = first_sum_of(table, wave, cut.tree);
  node.min_weight_leaf = wave.min_weight_leaf[output_of(wave, cut.tree)];
  node.first_penalty = cut.first_penalty;
  node.stop_penalty = cut.stop_penalty;
  node.first_quad = node.large = -1;
  node.key = cut.feature < 0 ? cut.key : child_key(cut.key, cut.weight, node.weight, side);
  bound(wave, cut, level.totals + (index - side) * table.n_totals, side, node);
  if (level.bounds) level.bounds[2 * index] = node.lower, level.bounds[2 * index + 1] = node.upper;
  if (side && parting.splits && cut.bin != ALL_VALUES)
    parting.splits[warp_in_grid()].next_bin = MISSING_CODE - (i32)extent.to_missing;
  const bool subtracts = cut.large >= 0 && both_open && larger(n_left, cut.size - n_left) >= level.large.rows;
  if (node.open) enqueue(wave, level, cut, subtracts, (int)index, node);
  level.nodes[index] = node;
  level.first[index] = -1;
}

// A warp owns a tile, and a lane every 32nd of its entries. A leaf's entries are left behind.
KERNEL move_entries(Wave wave, Parting parting, Level level) {
  const i64 index = warp_in_grid();
  if (index >= count_tiles(parting)) return;
  const Tile tile = find_tile(wave, parting, (int)index);
  const Node* children = level.nodes + 2LL * tile.cut;
  const u64* from = parting.entries + parting.cuts[tile.cut].from;
  const u32* goes_left = parting.goes_left + index * (wave.cut_tile / 32);
  int n_left = parting.tile_left[index];
  u64* const to_left = children[0].open ? level.entries + children[0].begin : nullptr;
  u64* const to_right = children[1].open ? level.entries + children[1].begin : nullptr;
  for (u32 first = (u32)tile.begin + lane_index(); first < (u32)tile.end; first += 32 * AT_ONCE) {
    u64 entries[AT_ONCE];
    u32 sides[AT_ONCE];
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; k++) {
      const u32 i = smaller(first + 32 * k, (u32)tile.end - 1);
      entries[k] = from[i], sides[k] = goes_left[(i - tile.begin) / 32];
    }
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; k++) {
      const u32 i = first + 32 * k, left_before = n_left + __popc(sides[k] & ((1u << lane_index()) - 1));
      const bool left = sides[k] >> lane_index() & 1;
      u64* to = left ? to_left : to_right;
      if (to && i < (u32)tile.end) to[left ? left_before : i - left_before] = entries[k];
      n_left += __popc(sides[k]);
    }
  }
}
