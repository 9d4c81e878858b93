// Quantile bins, with edges at wide gaps. The twin of gpuirf/_backends/cpu/binning.py, which explains
// the rule. Sorted columns are cut into tiles, so that a tall one is shared among many blocks.
#include "matrix.cuh"

constexpr int LEAST_WINDOW = 32;
constexpr int BINS_PER_GAP = 8;
constexpr int ASSIGN_FEATURES = 16;
constexpr int ASSIGN_ROWS = 2048;

// Keys sort as integers in the order of their values, with NaN last and -0 equal to 0.
template <class Bits> INLINE Bits to_key(Bits bits, Bits infinite) {
  constexpr Bits sign = ~(~(Bits)0 >> 1);
  if ((bits & ~sign) > infinite) return ~(Bits)0;
  return bits > sign ? ~bits : bits | sign;
}

template <class Bits> INLINE Bits from_key(Bits key) {
  constexpr Bits sign = ~(~(Bits)0 >> 1);
  return key & sign ? key ^ sign : ~key;
}

INLINE u64 key_of(f64 value) { return to_key((u64)__double_as_longlong(value), 0x7ffULL << 52); }

// A thread owns a row, and writes its key in each of the columns. `order` is [n_rows]. A float32
// leaves room for its column's number above it, so that one sort serves all the columns.
KERNEL make_keys(Matrix X, const i32* order, Sorted sorted) {
  const i64 i = thread_in_grid();
  if (i >= sorted.n_rows) return;
  const u8* row = X.data + order[i] * X.row_stride;
#pragma unroll 4
  for (i64 j = 0; j < sorted.n_features; j++) {
    const u8* cell = row + (sorted.first_feature + j) * X.column_stride;
    sorted.keys[j * sorted.n_rows + i] =
        X.is_double ? key_of(__ldg((const f64*)cell)) : (u64)j << 32 | to_key(__ldg((const u32*)cell), 0xffu << 23);
  }
}

// One column of `Sorted`.
struct Column {
  const Sorted& sorted;
  i64 start;
  int feature;
  Mass* tiles;

  INLINE Column(const Sorted& sorted, i64 j)
      : sorted(sorted), start(j * sorted.n_rows), feature(sorted.first_feature + (int)j),
        tiles(sorted.tiles + j * sorted.n_tiles) {}

  // Before `list_distinct`: row i in the order of the values.
  INLINE i64 place(i64 i) const { return sorted.rank ? sorted.rank[start + i] + (sorted.is_double ? start : 0) : start + i; }
  INLINE u64 key(i64 i) const { return sorted.keys[place(i)]; }
  INLINE i64 row_weight(i64 i) const { return sorted.rank ? sorted.weight[place(i) - start] : 1; }
  INLINE bool is_missing(u64 key) const { return sorted.is_double ? key == ~0ULL : (u32)key == ~0u; }
  INLINE bool ends_run(i64 i, u64 own) const { return i + 1 == sorted.n_rows || key(i + 1) != own; }

  // After it: distinct value i.
  INLINE int size() const { return sorted.n_distinct[feature]; }
  INLINE f64 value(i64 i) const { return sorted.distinct[start + i]; }
  INLINE i64 weight_before(i64 i) const { return i ? sorted.through[start + i - 1] : 0; }
  INLINE i64 weight(i64 i) const { return weight_before(i + 1) - weight_before(i); }

  // Whether the gap after value i is over `bar` times the span of a window beside it.
  INLINE bool is_wide(i64 i, f64 bar) const {
    const int n = size(), window = larger(n / sorted.max_bins, LEAST_WINDOW);
    if (i + 1 == n) return false;
    const f64 gap = value(i + 1) - value(i);
    f64 span = i + 1 >= window ? value(i) - value(i + 1 - window) : infinity();
    if (i + window < n) span = smaller(span, value(i + window) - value(i + 1));
    return gap > bar * span && gap < infinity();
  }
};

// In the next three kernels a warp owns a tile of a column, and a lane every 32nd place in it.
struct Tile {
  i64 column, begin, end;
  int index;
};

INLINE Tile own_tile(const Sorted& sorted) {
  const i64 index = warp_in_grid() % sorted.n_tiles, begin = index * sorted.tile_rows;
  return {warp_in_grid() / sorted.n_tiles, begin, smaller(begin + sorted.tile_rows, (i64)sorted.n_rows), (int)index};
}

// Notes each tile's number of distinct values and their weight. `held` is [all features][256], from 0.
KERNEL count_distinct(Sorted sorted, i64* held) {
  const Tile tile = own_tile(sorted);
  if (tile.column >= sorted.n_features) return;
  const Column column(sorted, tile.column);
  i64 count = 0, weight = 0, missing = 0;
#pragma unroll 4
  for (i64 i = tile.begin + lane_index(); i < tile.end; i += 32) {
    const u64 key = column.key(i);
    if (column.is_missing(key)) missing += column.row_weight(i);
    else count += column.ends_run(i, key), weight += column.row_weight(i);
  }
  count = warp_sum(count), weight = warp_sum(weight), missing = warp_sum(missing);
  if (lane_index()) return;
  column.tiles[tile.index] = {count, weight};
  add_to(held + (i64)column.feature * N_CODES + MISSING_CODE, missing);
}

// Fills `distinct`, `through` and `n_distinct`.
KERNEL list_distinct(Sorted sorted) {
  const Tile tile = own_tile(sorted);
  if (tile.column >= sorted.n_features) return;
  const Column column(sorted, tile.column);
  i64 count = 0, weight = 0;
  for (int t = lane_index(); t < tile.index; t += 32) count += column.tiles[t].count, weight += column.tiles[t].weight;
  count = warp_sum(count), weight = warp_sum(weight);
  for (i64 first = tile.begin; first < tile.end; first += 32) {
    const i64 i = first + lane_index();
    const u64 key = i < tile.end ? column.key(i) : ~0ULL;
    const bool present = !column.is_missing(key), ends = present && column.ends_run(i, key);
    const u32 enders = __ballot_sync(ALL_LANES, ends);
    i64 through = i + 1;
    if (sorted.rank) {
      const i64 own = present ? column.row_weight(i) : 0;
      through = weight + warp_sum_before(own) + own;
      weight = __shfl_sync(ALL_LANES, through, 31);
    }
    if (ends) {
      const i64 at = column.start + count + __popc(enders & ((1u << lane_index()) - 1));
      sorted.distinct[at] = sorted.is_double ? __longlong_as_double((i64)from_key(key)) : widen(from_key((u32)key));
      sorted.through[at] = through;
    }
    count += __popc(enders);
  }
  if (tile.end == sorted.n_rows && lane_index() == 0) sorted.n_distinct[column.feature] = (i32)count;
}

// Now a tile is of distinct values. Notes whether it has a wide gap, and its greatest weight, so that
// `find_bins` can pass over nearly all tiles.
KERNEL survey_distinct(Sorted sorted) {
  const Tile tile = own_tile(sorted);
  if (tile.column >= sorted.n_features) return;
  const Column column(sorted, tile.column);
  i64 n_wide = 0, heaviest = 0;
  for (i64 i = tile.begin + lane_index(); i < smaller(tile.end, (i64)column.size()); i += 32)
    n_wide += column.is_wide(i, 0.5), heaviest = larger(heaviest, column.weight(i));
  n_wide = warp_sum(n_wide), heaviest = warp_max(heaviest);
  if (lane_index() == 0) column.tiles[tile.index] = {n_wide, heaviest};
}

// Some of a column's distinct values, in no order.
struct Found {
  i32 index[N_CODES];
  u32 n_ever;

  // The whole block lists those that pass `test`, in the tiles that `may`. Returns their number; the
  // list holds the first 256. `n_before` is each thread's note of `n_ever`.
  template <class May, class Test> INLINE int collect(const Column& column, u32& n_before, May may, Test test) {
    __syncthreads();
    for (i64 t = warp_in_block(), rows = column.sorted.tile_rows; t * rows < column.size(); t += WARPS)
      for (i64 i = t * rows + lane_index(); may(column.tiles[t]) && i < smaller((t + 1) * rows, (i64)column.size()); i += 32)
        if (test(i)) {
          const u32 at = atomicAdd(&n_ever, 1u) - n_before;
          if (at < N_CODES) index[at] = (i32)i;
        }
    __syncthreads();
    const int n = n_ever - n_before;
    n_before += n;
    return n;
  }
};

// A block owns a feature. A thread finds where one quantile or one gap starts a bin, and fills that
// bin in. `low` and `high` are [all features][255] and start at +inf.
KERNEL find_bins(Sorted sorted, f64* low, f64* high, i64* held) {
  __shared__ Found found;
  __shared__ i32 starts[THREADS];
  __shared__ bool is_first[THREADS];  // of the threads that found its start
  const Column column(sorted, blockIdx.x);
  const int n = column.size(), t = threadIdx.x;
  int start = smaller(t, n);
  if (n > sorted.max_bins) {
    if (t == 0) found.n_ever = 0;
    u32 n_before = 0;
    int n_wide = N_CODES;
    for (f64 bar = 0.5; n_wide > sorted.max_bins / BINS_PER_GAP; bar *= 2.0)
      n_wide = found.collect(column, n_before, [](Mass tile) { return tile.count > 0; },
                             [&](i64 i) { return column.is_wide(i, bar); });
    const int n_quantiles = sorted.max_bins - n_wide;
    start = t < n_quantiles || t >= sorted.max_bins ? n : found.index[t - n_quantiles] + 1;

    int n_heavy = 0;
    auto before = [&](int i) {  // the number of heavy values, and the weight of the light ones
      Mass mass = {0, column.weight_before(i)};
      for (int h = 0; h < n_heavy; h++)
        if (found.index[h] < i) mass = {mass.count + 1, mass.weight - column.weight(found.index[h])};
      return mass;
    };
    f64 share = 0.0;
    for (int last = -1; n_heavy > last;) {
      last = n_heavy;
      share = (f64)before(n).weight / (f64)(n_quantiles - n_heavy);
      n_heavy = found.collect(column, n_before, [&](Mass tile) { return (f64)tile.weight > share; },
                              [&](i64 i) { return (f64)column.weight(i) > share; });
    }
    if (t < n_quantiles)
      start = first_where(0, n, [&](int i) {
        const Mass earlier = before(i);
        const f64 weight = (f64)column.weight(i), middle = (f64)earlier.weight + (weight > share ? 0.0 : 0.5 * weight);
        return middle / share + ((f64)earlier.count + (weight > share ? 0.5 : 0.0)) >= (f64)t;
      });
  }
  starts[t] = start;
  __syncthreads();
  int end = n;
  bool first = start < n;
  for (int other = 0; other < THREADS; other++) {
    first &= other >= t || starts[other] != start;
    if (starts[other] > start) end = smaller(end, starts[other]);
  }
  is_first[t] = first;
  __syncthreads();
  if (!first) return;
  i64 code = 0;
  for (int other = 0; other < THREADS; other++) code += is_first[other] && starts[other] < start;
  low[column.feature * (N_CODES - 1LL) + code] = column.value(start);
  high[column.feature * (N_CODES - 1LL) + code] = column.value(end - 1);
  held[column.feature * (i64)N_CODES + code] = column.weight_before(end) - column.weight_before(start);
}

// A block owns ASSIGN_ROWS rows of `width` features, whose `high` it keeps as keys in shared memory.
// A thread owns one of the features. `codes` is [n_rows][features].
KERNEL assign_codes(Matrix X, const i32* order, i64 n_rows, i32 width, const f64* high, u8* codes) {
  __shared__ u64 keys[ASSIGN_FEATURES][N_CODES - 1];
  const int n_groups = (X.n_columns - 1) / width + 1, first = blockIdx.x % n_groups * width;
  const int n = smaller(width, X.n_columns - first), j = threadIdx.x % n, stride = THREADS / n;
  for (int i = 0; i < n && threadIdx.x < N_CODES - 1; i++)
    keys[i][threadIdx.x] = key_of(high[(first + i) * (N_CODES - 1LL) + threadIdx.x]);
  __syncthreads();
  const i64 begin = (i64)(blockIdx.x / n_groups) * ASSIGN_ROWS, end = smaller(begin + ASSIGN_ROWS, n_rows);
  if (threadIdx.x >= stride * n) return;
#pragma unroll 4
  for (i64 row = begin + threadIdx.x / n; row < end; row += stride) {
    const u64 key = key_of(read_value(X, __ldg(order + row), first + j));
    int code = 0;  // NaN is above all 255, which gives it the missing code
    for (int step = N_CODES / 2; step; step /= 2) code += keys[j][code + step - 1] < key ? step : 0;
    codes[row * X.n_columns + first + j] = (u8)code;
  }
}

// A thread owns a row of `codes`, and writes it into `columns`, which is [features][n_rows].
KERNEL transpose_codes(const u8* codes, i64 n_rows, i32 n_features, u8* columns) {
  const i64 row = thread_in_grid();
  for (int j = 0; row < n_rows && j < n_features; j++) columns[j * n_rows + row] = __ldg(codes + row * n_features + j);
}
