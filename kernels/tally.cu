// Sums by environment over a few buckets of each feature. The twin of gpuirf/_backends/cpu/tally.py.
#include "sampling.cuh"

constexpr int TALLY_ROWS = 256;

// A thread owns TALLY_ROWS rows of one feature; neighbours own neighbouring features. Rows come in
// runs of one (environment, class), so it sums in registers and adds to `out` as each run ends.
// `buckets` is [all features][256]; `out` is [n_features][n_envs][n_totals][N_BUCKETS], from 0.
KERNEL tally(Table table, const u8* buckets, i32 first_feature, i32 n_features, i64* out) {
  const i64 j = thread_in_grid() % n_features, begin = thread_in_grid() / n_features * TALLY_ROWS;
  const i64 end = smaller(begin + TALLY_ROWS, (i64)table.n_rows), feature = first_feature + j;
  i64 weights[N_BUCKETS] = {}, targets[N_BUCKETS] = {};
  for (i64 row = begin; row < end; row++) {
    const u64 entry = table.entries[row] | 1;
    const int bucket = buckets[feature * N_CODES + code_of(table, entry, (int)feature)];
    const i64 weight = table.n_sums ? sum_of(table, entry, WEIGHT) : 1;
    const i64 target = table.n_classes ? 0 : sum_of(table, entry, TARGET);
    const bool last = row + 1 == end || (table.entries[row + 1] ^ entry) >> CLASS_SHIFT;
    i64* own = out + ((j * table.n_envs + env_of(entry)) * table.n_totals + class_of(entry)) * N_BUCKETS;
#pragma unroll
    for (int b = 0; b < N_BUCKETS; b++) {
      weights[b] += b == bucket ? weight : 0;
      targets[b] += b == bucket ? target : 0;
      if (!last) continue;
      add_to(own + b, weights[b]);
      if (!table.n_classes) add_to(own + TARGET * N_BUCKETS + b, targets[b]);
      weights[b] = targets[b] = 0;
    }
  }
}
