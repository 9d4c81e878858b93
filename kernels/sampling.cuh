// Entries and counter-based randomness. The twin of gpuirf/_backends/host/sampling.py.
#pragma once
#include "records.cuh"

constexpr int BOOTSTRAP = 0;
constexpr int ROOT = 1;
constexpr int SHARES = 2;
constexpr int FIRST_FEATURE = 2;

INLINE int env_of(u64 entry) { return (int)(entry >> ENV_SHIFT); }
INLINE int class_of(u64 entry) { return (int)(entry >> CLASS_SHIFT) & (MAX_CLASSES - 1); }
INLINE i64 row_of(u64 entry) { return (i64)(entry >> ROW_SHIFT) & MAX_ROWS; }
INLINE int draws_of(u64 entry) { return (int)entry & MAX_DRAWS; }

INLINE u64 derive(u64 key, i64 counter) {
  u64 z = key + (u64)(counter + 1) * 0x9E3779B97F4A7C15ULL;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
  return z ^ (z >> 31);
}

INLINE int below(u64 bits, int n) { return (int)__umul64hi(bits, (u64)n); }

INLINE u64 tree_key(u64 seed, int tree, int purpose) {
  return derive(derive(derive(seed, 0), tree), purpose);
}

INLINE u64 child_key(u64 parent_key, f64 parent_weight, f64 weight, int side) {
  return derive(parent_key, 2.0 * weight == parent_weight ? side : 2.0 * weight < parent_weight);
}

INLINE int code_of(const Table& table, u64 entry, int feature) {
  return __ldg(table.codes + row_of(entry) * table.n_features + feature);
}

// Entry i's code, given the first word that its node has for the feature in `Level::gathered`.
INLINE int gathered_code(const u32* words, int max_features, u32 i) {
  return ((const u8*)(words + (u64)(i / 4) * (u32)max_features))[i % 4];
}

// Which of a booster's outputs a tree fits, and that output's place among the wave's.
INLINE int output_of(const Wave& wave, int tree) {
  return (wave.first_tree + tree) / wave.trees_per_output % wave.n_outputs;
}

INLINE int output_in_wave(const Wave& wave, int tree) {
  return (wave.first_tree + tree) / wave.trees_per_output - wave.first_tree / wave.trees_per_output;
}

INLINE i64 first_sum_of(const Table& table, const Wave& wave, int tree) {
  return (i64)output_in_wave(wave, tree) * table.n_rows * table.n_sums;
}

// One of the entry's columns of `sums`, times its draws. `sums` is `table.sums` from its tree's first.
INLINE i64 sum_of(const Table& table, const i64* sums, u64 entry, int column) {
  return draws_of(entry) * sums[row_of(entry) * table.n_sums + column];
}

INLINE i64 weight_of(const Table& table, const i64* sums, const Wave& wave, int tree, u64 entry) {
  if (!table.weighted) return draws_of(entry);
  const f64 scale = wave.class_scale ? wave.class_scale[(i64)tree * table.n_totals + class_of(entry)] : 1.0;
  const i64 scaled = (i64)((f64)sums[row_of(entry) * table.n_sums + WEIGHT] * scale);
  return draws_of(entry) * larger(scaled, 1LL);
}
