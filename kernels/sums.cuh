// The sums that scoring works on, in the layout that this variant is compiled for.
#pragma once
#include "sampling.cuh"

// The launch code defines these:
//     VARIANT_CLASSES   2, or 0 for regression, or 3 for any other number
//     VARIANT_WEIGHTED  whether rows have weights
//     VARIANT_RULE      the rule, or BASE_ONLY for one that scores by its base alone
//     VARIANT_POOLED    whether the base is the pooled G
//     VARIANT_LEAN      1 leaves out min_decrease and monotonic constraints, to spare registers
constexpr bool REGRESSION = VARIANT_CLASSES == 0, MANY_CLASSES = VARIANT_CLASSES == 3;
constexpr bool WEIGHTED = VARIANT_WEIGHTED, POOLED_BASE = VARIANT_POOLED, LEAN = VARIANT_LEAN;
constexpr int RULE = VARIANT_RULE;

// Four blocks on a multiprocessor leave 64 registers a thread. The other variants would spill.
#define BUSY_KERNEL KERNEL_WITH(LEAN ? (REGRESSION || RULE != INVARIANT ? 3 : 4) : 2)

#if VARIANT_WEIGHTED
typedef i64 SumA;
#else
typedef i32 SumA;
#endif
#if VARIANT_WEIGHTED || VARIANT_CLASSES == 0
typedef i64 SumB;
#else
typedef i32 SumB;
#endif

// The weights of a pair of classes, or WEIGHT and TARGET. `n` counts rows where weights hide them.
struct Sums {
  SumA a;
  SumB b;
  i32 n;

  INLINE Sums operator+(Sums other) const { return {a + other.a, b + other.b, n + other.n}; }
  INLINE Sums operator-(Sums other) const { return {a - other.a, b - other.b, n - other.n}; }
  INLINE i32 rows() const { return WEIGHTED ? n : (i32)(REGRESSION ? a : a + b); }
};

// The classes that `Sums::a` and `Sums::b` take. Rows of other classes add nothing.
struct Pair {
  int a, b;
};

// One node, with all that scoring it reads.
struct Job {
  const Table& table;
  const Rule& rule;
  const Wave& wave;
  const Node& node;
  const u64* rows;
  const i64* totals;

  INLINE Job(const Table& table, const Rule& rule, const Wave& wave, const Level& level, i64 index, const Node& node)
      : table(table), rule(rule), wave(wave), node(node),
        rows(level.entries + node.begin), totals(level.totals + index * table.n_totals) {}

  INLINE bool plain_tree() const { return rule.plain_every && (wave.first_tree + node.tree) % rule.plain_every == 1; }
  INLINE bool penalised() const {
    return RULE != BASE_ONLY && !plain_tree() && wave.penalties[node.stop_penalty - 1] > 0.0;
  }
  INLINE bool needs_decrease() const { return !LEAN && rule.min_decrease > 0.0; }
  INLINE bool needs_env_impurity() const { return !POOLED_BASE || needs_decrease(); }
  INLINE bool needs_squares() const { return REGRESSION && needs_env_impurity(); }
  INLINE bool by_env() const { return penalised() || needs_env_impurity() || rule.min_samples_env; }

  // Where the rows `begin:end` leave the environments before `stop_env`.
  INLINE int env_end(int begin, int end, int stop_env) const {
    if (env_of(rows[end - 1]) < stop_env) return end;
    return first_where(begin, end, [&](int i) { return env_of(rows[i]) >= stop_env; });
  }

  // Only a booster's trees differ in these, and they are weighted regressions.
  INLINE const i64* sums() const { return table.sums + (WEIGHTED && REGRESSION ? node.first_sum : 0); }
  INLINE f64 min_weight_leaf() const { return WEIGHTED && REGRESSION ? node.min_weight_leaf : rule.min_weight_leaf; }

  INLINE i64 square(u64 entry) const { return sum_of(table, sums(), entry, SQUARE); }

  // What an entry adds, in `a` whatever its class.
  INLINE Sums amounts(u64 entry) const {
    const SumA weight = (SumA)(WEIGHTED ? weight_of(table, sums(), wave, node.tree, entry) : draws_of(entry));
    return {weight, (SumB)(REGRESSION ? sum_of(table, sums(), entry, TARGET) : 0), WEIGHTED ? draws_of(entry) : 0};
  }
};

INLINE bool in_pair(u64 entry, Pair pair) {
  return !MANY_CLASSES || class_of(entry) == pair.a || class_of(entry) == pair.b;
}

// An entry's amounts, moved to its class's place in the pair.
INLINE Sums placed(Sums amounts, u64 entry, Pair pair) {
  return REGRESSION || class_of(entry) == pair.a ? amounts : Sums{0, (SumB)amounts.a, amounts.n};
}

// What a thread learns of some rows, for its own threshold.
struct Counts {
  Sums below;  // the rows with a value at or under the threshold
  Sums missing, total;
  i64 squares;  // of all the rows, if the job needs them
  i32 rows_here;  // above 0 if some row has the threshold's own code
};

// As the first environment of a window: take all the rows as one.
constexpr int POOLED = -1;
