// Sums by run of rows over a few buckets of each feature. The twin of gpuirf/_backends/cpu/binning.py.
#include "sampling.cuh"

constexpr int TALLY_ROWS = 256;

// A thread owns TALLY_ROWS rows of one feature; neighbours own neighbouring features. It sums in
// registers, and adds to `out` as each run ends. `run_start` is [n_runs + 1]; `buckets` is
// [all features][256]; `out` is [n_features][n_runs][1, or 2 for regression][N_BUCKETS], from 0.
KERNEL tally(Table table, const i64* run_start, i32 n_runs, const u8* buckets, i32 first_feature,
             i32 n_features, i64* out) {
  const i64 j = thread_in_grid() % n_features, begin = thread_in_grid() / n_features * TALLY_ROWS;
  const i64 end = smaller(begin + TALLY_ROWS, (i64)table.n_rows), feature = first_feature + j;
  i64 weights[N_BUCKETS] = {}, targets[N_BUCKETS] = {};
  int run = first_where(0, n_runs, [&](int i) { return run_start[i + 1] > begin; });
  for (i64 row = begin; row < end; row++) {
    const u64 entry = table.entries[row] | 1;
    const int bucket = buckets[feature * N_CODES + code_of(table, entry, (int)feature)];
    const i64 weight = table.n_sums ? sum_of(table, table.sums, entry, WEIGHT) : 1;
    const i64 target = table.n_classes ? 0 : sum_of(table, table.sums, entry, TARGET);
    const bool run_ends = row + 1 == run_start[run + 1], last = run_ends || row + 1 == end;
    i64* own = out + (j * n_runs + run) * (table.n_classes ? 1 : 2) * N_BUCKETS;
    run += run_ends;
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
