// The records that kernels take. The launch code reads its layouts from this file, so keep to plain
// fields of the types in common.cuh.
#pragma once
#include "common.cuh"

// A caller's matrix of float32 or float64, with strides in bytes.
struct Matrix {
  const u8* data;
  i64 n_rows, row_stride, column_stride;
  i32 n_columns, is_double;
};

struct Table {
  const u8* codes;      // [rows][features]
  const u8* columns;    // the same codes, as [features][rows]
  const u64* entries;   // [rows]
  const i64* sums;      // [rows][n_sums]; a booster has that for each of its wave's outputs
  const u8* varies;     // [features]: whether it has more than one code
  i32 n_rows, n_features, n_sums, n_envs, n_totals;
  i32 n_classes;        // 0 for regression
  i32 weighted;
  f64 one, square_unit;
};

struct Rule {
  i32 criterion, max_depth, max_features, min_samples_split, min_samples_leaf, min_samples_env;
  f64 min_weight_leaf, min_decrease, noise;
  i32 plain_every;
};

// The trees that grow together. They are numbered from 0 here.
struct Wave {
  const f64* penalties;
  const i32* features;         // [n_features]: the columns that may be drawn
  const i32* places;           // [all features]: each one's place in that list; null unless histograms are subtracted
  const i32* monotonic;        // [all features]: 1 or -1 where constrained; null if none is
  const u8* hedged;            // [all features]: `Plan.hedged`, or null
  const f64* min_weight_leaf;  // [n_outputs]
  f64* class_scale;            // [trees][n_totals], or null for all 1
  i64* root_weight;            // [trees][n_envs]; filled only if rule.min_decrease is above 0
  u64 seed;
  i32 first_tree, n_trees, n_penalties, n_features;
  i32 trees_per_output, n_outputs;  // in a booster's round; a forest is one long run of one output
  i32 base;                    // the rule's `Base`
  i32 tiny_rows;               // a node with at most so many entries is scored with no histogram
  i32 large_envs;              // environments that a large node's histogram has room for
  i32 cut_tile;                // entries that one warp parts; a multiple of 32
};

// The samples of a wave's trees.
struct Draws {
  const i32* place;      // [rows]
  const i64* env_start;  // [n_envs + 1]
  const i64* starts;     // [n_envs + 1]: `Plan.draw_start`
  i64* own_starts;       // [trees][n_envs + 1], or null if the environments are not resampled
  u32* drawn;            // [trees][rows], by place and from 0; null without the bootstrap
};

// Which of a level's nodes are counted by several blocks.
struct Large {
  i32 rows;  // those with at least so many entries
  i32 tile;  // entries that one of the blocks takes
};

// What the host gets of a split: `SPLIT` in protocol.py.
struct Split {
  f64 base, disagreement;
  i32 feature, bin, next_bin, missing, until;
};

// A split whose rows are still to be parted. Cut c has the children 2c and 2c + 1.
struct Cut {
  i64 from, to;  // where its entries lie in the parents' level, and in the children's
  i64 slot;      // its children's first candidate slot
  i64 first_word;  // where the parents' `gathered` has its feature's codes, or -1
  u64 key;
  f64 weight, lower, upper;  // the parent's
  i32 size, tree, first_penalty, stop_penalty, first_tile;
  i32 feature;   // -1 parts a tree's drawn rows from the rest, which makes its root
  i32 bin, missing;
  i32 large;     // the parent's `Node::large` if its children may subtract from its histograms, or -1
};

// What blocks gather for a node, beside its totals. All of it starts at 0.
struct Extent {
  i64 drawn, squares;
  u64 highest, not_lowest;  // the maxima of LEVEL and of its complement
  u64 to_missing;           // for a right child, the maximum of MISSING_CODE less the code of the split
  u64 under_limit;          // while it is scored: see `share_limit`
};

struct Node {
  i64 begin;
  i64 slot;  // it has a slot for each of its penalties
  i64 first_quad;  // in `gathered`, or -1 for a node that is tiny or large
  i64 first_sum;   // where `table.sums` begins for its tree
  u64 key;
  f64 weight, impurity, min_weight_leaf;
  f64 lower, upper;  // the bounds on its value
  i32 size, tree, first_penalty, stop_penalty;
  i32 reference;  // its commonest class
  i32 open;       // 0 at a leaf
  i32 large;      // its place in `Level::large_sums`, or -1
  i32 n_drawn;    // how many of its `Level::features` there are
};

constexpr int RANK_SHIFT = 9;

// A node's best split so far for one penalty. `pooled` is +inf if none is allowed.
struct Candidate {
  f64 score, pooled, base, disagreement;
  i32 order;   // breaks ties: its feature's rank from RANK_SHIFT up, its code, and a bit for the side
  i32 choice;  // 256 * bin + missing
};

// A node whose histograms are counted in tiles.
struct LargeNode {
  i32 node, first_tile;
};

// A large node whose histograms are its parent's less its sibling's.
struct Remainder {
  i32 node, parent_large;
};

// Space is handed out by adding to these. A count in the high half with its tiles in the low half
// is one addition, so that tiles lie in the order of their owners and can be searched.
struct Counters {
  u64 cuts_and_tiles, entries, slots, large_and_tiles, remainders, tiny_nodes, block_nodes, quads;
  u64 next_large_and_tiles;  // at most so many, on the next level
};

// The cuts of one level, on their way to the next.
struct Parting {
  const Counters* counters;  // the parents', which say how many cuts and tiles there are
  const Cut* cuts;
  Split* splits;       // one for each cut, or null for the roots'
  const u64* entries;  // the parents'
  const u32* gathered;  // the parents'
  u32* goes_left;      // [tiles][cut_tile / 32]: a bit for each entry
  i32* tile_left;      // [tiles]: entries going left, first within the tile, then before it
  i32 max_features;
};

// The nodes of all the wave's trees at one depth.
struct Level {
  Node* nodes;
  u64* entries;
  i64* totals;            // [nodes][n_totals]
  f64* bounds;            // [nodes][2]; null if nothing is constrained
  Extent* extents;        // [nodes]
  i32* first;             // [nodes]: `Branches.first`
  i32* features;          // [nodes][max_features]: those that it drew and may split on
  Candidate* candidates;  // [n_slices][n_slots]
  u32* gathered;          // [quads][max_features]: a word has one feature's codes for four entries
  i32* tiny_nodes;
  i32* block_nodes;
  LargeNode* large_nodes;
  Remainder* remainders;
  i64* large_sums;        // [large nodes, then remainders][max_features][cells][LARGE_WORDS]
  i32* leaf_of;           // [trees][rows], from 0: 1 + each entry's node. Only a booster's last level has it
  Counters* counters;
  Large large;
  i64 n_slots;
  i32 n_nodes, depth;     // any nodes that no cut makes are leaves
  i32 first_remainder;    // in `large_sums`
  i32 n_slices, slice_features;  // a node has a block for each slice of so many of its features
};

// `ROUTE` in forest.py.
struct Route {
  f64 threshold;
  u32 column, left;
};

struct Trees {
  const Route* routes;
  const i64* start;  // [trees + 1]
  const f64* value;  // [nodes][n_outputs]
  i32 n_trees, n_outputs;
};

// `Objective` in boosting.py, and a booster's state.
struct Running {
  const f64* y;       // [rows]
  const f64* weight;  // [rows]
  f64* scores;        // [n_outputs][rows]
  f64* expected;      // [n_outputs][rows]: the scores with their offsets or, under softmax, probabilities
  f64 parameter, max_step, max_hessian, one;
  f64 smoothing;      // of the last evaluation
  i32 loss, n_outputs;
};

// The `Branches` of a booster's waves, one after another. Each wave numbers its splits from 0.
struct Store {
  Split* splits;
  i32* first;
  i64* totals;
  f64* bounds;  // null if nothing is constrained
  i64 at;       // the splits before this wave's
  f64 origin, unit, shrinkage;
};

// A number of values, and a weight.
struct Mass {
  i64 count, weight;
};

// Some features' columns on their way to bins. Unless noted, an array is [n_features][n_rows].
struct Sorted {
  u64* keys;
  const i64* rank;    // null if `keys` is sorted; else the order that sorts each column, or for float32 all
  const i64* weight;  // [n_rows], with `rank` only
  f64* distinct;
  i64* through;       // the weight of the rows up to and with each distinct value
  Mass* tiles;        // [n_features][n_tiles]
  i32* n_distinct;    // [all features]
  i32 n_rows, first_feature, n_features, n_tiles, tile_rows, max_bins, is_double;
};

// `Bins` in protocol.py, without the codes.
struct Bins {
  const f64* low;
  const f64* high;
  const i64* weight;
};

// One level of a grown wave: its nodes, and the splits that made them, which the roots lack.
struct Grown {
  const Split* splits;
  const i32* first;
  const i64* totals;
  const f64* bounds;
  f64 origin, unit;  // of the target
  i32 first_split, n_splits, depth, n_totals, n_classes;
};

// `Wanted` in protocol.py.
struct Wanted {
  i32 penalty, max_depth, n_trees;
};

// What a walk reads of a split. `column` is as in a `Route`.
struct Fork {
  f64 threshold;
  u32 column;
  i32 until;
};

// A split's tree, and the first of its penalties.
struct Owner {
  i32 tree, begin;
};

// A wave's trees, numbered as in `Branches`, and the forests to read from them.
struct SharedTrees {
  Fork* forks;
  Owner* owners;
  i32* first;
  f64* value;  // [nodes][n_outputs]
  const Wanted* wanted;
  i32 n_wanted, first_output, n_outputs, first_tree, n_trees, all_trees, first_penalty, n_penalties;
};

// A `Sample` on its way to some forests' scores. Unless noted, an array is [n_forests][n_rows].
struct Judging {
  const f64* y;          // [n_rows]
  const i64* weight;     // [n_rows]
  const i64* env_start;  // [n_envs + 1]
  const i64* run_start;  // [n_envs + 1]: the runs before each environment
  u64* judged;           // the bits of each row's float64
  const i64* rank;       // this and the next three are for AUC alone
  u64* ordered;
  i64* through;
  i64* run_weight;       // [n_forests][runs]
  i64 n_rows;
  i32 n_forests, n_envs, metric;
};
