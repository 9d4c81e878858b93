// Quantile bins. The twin of gpuirf/_backends/cpu/binning.py, which explains the rule.
#include "matrix.cuh"

constexpr u64 SIGN = 1ULL << 63;
constexpr u64 MISSING_KEY = ~0ULL;

// Keys sort as integers in the order of their values, with NaN last and -0 equal to 0.
INLINE u64 to_key(f64 value) {
  if (value != value) return MISSING_KEY;
  const u64 bits = value == 0.0 ? 0 : (u64)__double_as_longlong(value);
  return bits & SIGN ? ~bits : bits | SIGN;
}

INLINE f64 from_key(u64 key) { return __longlong_as_double((i64)(key & SIGN ? key ^ SIGN : ~key)); }

INLINE f64 threshold_between(f64 low, f64 high) {
  const f64 middle = 0.5 * low + 0.5 * high;
  return (low <= middle && middle < high && middle > -infinity() ? middle : low) + 0.0;
}

// A thread owns a row, and writes its key in each of the columns. `order` is [n_rows].
KERNEL make_keys(Matrix X, const i64* order, Sorted sorted) {
  const i64 i = thread_in_grid();
  if (i >= sorted.n_rows) return;
  for (int j = 0; j < sorted.n_features; j++)
    sorted.keys[j * (i64)sorted.n_rows + i] = to_key(read_value(X, order[i], sorted.first_feature + j));
}

// A number of distinct values, and a weight.
struct Mass {
  i64 count, weight;
};

// Sums `own` over the threads before this one, and over the whole block.
INLINE void block_sums(Mass own, Mass* all, Mass& before, Mass& total) {
  all[threadIdx.x] = own;
  __syncthreads();
  total = {0, 0};
  for (int t = 0; t < THREADS; t++) {
    if (t == threadIdx.x) before = total;
    total = {total.count + all[t].count, total.weight + all[t].weight};
  }
  __syncthreads();
}

// Thread t's part of n items starts here.
INLINE int part_start(int n, int t) { return (int)((i64)n * t / THREADS); }

// Lists a column's distinct values. A block owns a feature, and a thread a stretch of its rows.
// `n_distinct` is [all features] and `held` [all features][256], which starts at 0.
KERNEL list_distinct(Sorted sorted, i32* n_distinct, i64* held) {
  __shared__ Mass all[THREADS];
  const int n = sorted.n_rows, feature = sorted.first_feature + blockIdx.x;
  const i64 column = (i64)blockIdx.x * n;
  auto key = [&](int i) { return sorted.keys[column + (sorted.rank ? sorted.rank[column + i] : i)]; };
  auto weight = [&](int i) { return sorted.rank ? sorted.weight[sorted.rank[column + i]] : 1LL; };
  auto ends_run = [&](int i) { return i + 1 == n || key(i + 1) != key(i); };
  const int begin = part_start(n, threadIdx.x), end = part_start(n, threadIdx.x + 1);

  Mass own = {0, 0}, before, total;
  i64 missing = 0;
  for (int i = begin; i < end; i++) {
    if (key(i) == MISSING_KEY) missing += weight(i);
    else own = {own.count + ends_run(i), own.weight + weight(i)};
  }
  add_to(held + (i64)feature * N_CODES + MISSING_CODE, missing);
  block_sums(own, all, before, total);
  for (int i = begin; i < end && key(i) != MISSING_KEY; i++) {
    before.weight += weight(i);
    if (!ends_run(i)) continue;
    sorted.distinct[column + before.count] = key(i);
    sorted.through[column + before.count++] = before.weight;
  }
  if (threadIdx.x == 0) n_distinct[feature] = (i32)total.count;
}

// A block owns a feature, and a thread a stretch of its distinct values.
// `edges` is [all features][255] and starts at +inf.
KERNEL find_edges(Sorted sorted, const i32* n_distinct, i32 max_bins, f64* edges, i64* held) {
  __shared__ Mass all[THREADS];
  const i64 feature = sorted.first_feature + blockIdx.x, column = (i64)blockIdx.x * sorted.n_rows;
  const u64* distinct = sorted.distinct + column;
  const i64* through = sorted.through + column;
  const int n = n_distinct[feature];
  const int begin = part_start(n, threadIdx.x), end = part_start(n, threadIdx.x + 1);
  auto weight = [&](int i) { return through[i] - (i ? through[i - 1] : 0); };

  // A Mass now counts the heavy values and weighs the light ones.
  f64 share = 0.0;
  auto mass = [&](int i) { return (f64)weight(i) > share ? Mass{1, 0} : Mass{0, weight(i)}; };
  Mass before = {0, 0};
  if (n > max_bins) {
    Mass total = {0, through[n - 1]};
    for (i64 n_heavy = -1; total.count > n_heavy;) {
      n_heavy = total.count;
      share = (f64)total.weight / (f64)(max_bins - n_heavy);
      Mass own = {0, 0};
      for (int i = begin; i < end; i++) own = {own.count + mass(i).count, own.weight + mass(i).weight};
      block_sums(own, all, before, total);
    }
  }
  if (begin == end) return;

  auto code_after = [&](Mass earlier, int i) {
    if (n <= max_bins) return i;
    const f64 middle = (f64)earlier.weight + 0.5 * (f64)mass(i).weight;
    const f64 position = middle / share + ((f64)earlier.count + 0.5 * (f64)mass(i).count);
    return smaller((int)position, max_bins - 1);
  };
  int code = 0;
  if (begin) {
    const Mass last = mass(begin - 1);
    code = code_after({before.count - last.count, before.weight - last.weight}, begin - 1);
  }
  i64 gathered = 0;
  for (int i = begin; i < end; i++) {
    for (const int next = code_after(before, i); code < next; code++) {
      edges[feature * (N_CODES - 1) + code] =
          threshold_between(from_key(distinct[i - 1]), from_key(distinct[i]));
      add_to(held + feature * N_CODES + code, gathered);
      gathered = 0;
    }
    gathered += weight(i);
    before = {before.count + mass(i).count, before.weight + mass(i).weight};
  }
  add_to(held + feature * N_CODES + code, gathered);
}

// A thread owns a cell of `codes`, which is [n_rows][features].
KERNEL assign_codes(Matrix X, const i64* order, i64 n_rows, const f64* edges, u8* codes) {
  const i64 cell = thread_in_grid(), row = cell / X.n_columns, feature = cell % X.n_columns;
  if (row >= n_rows) return;
  const f64 value = read_value(X, order[row], (int)feature);
  const f64* own = edges + feature * (N_CODES - 1);
  int code = 0;
  for (int step = N_CODES / 2; step; step /= 2) code += own[code + step - 1] < value ? step : 0;
  codes[cell] = (u8)(value == value ? code : MISSING_CODE);
}
