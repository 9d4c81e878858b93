// A block's histograms in shared memory, their copies in global memory for large nodes, and the one
// pass that reads the table's codes.
#pragma once
#include "sums.cuh"

// Shared atomics are native only at 32 bits, so a 64-bit sum is kept as two words.
constexpr int A_WORD = 0, B_WORD = sizeof(SumA) / 4, N_WORD = B_WORD + sizeof(SumB) / 4;
constexpr int WORDS = N_WORD + WEIGHTED;
constexpr int COUNT_PLANES = 16;
constexpr int TARGET_PLANES = 12;
constexpr int WEIGHTED_PLANES = 8;
constexpr int PLANES = WEIGHTED ? WEIGHTED_PLANES : REGRESSION ? TARGET_PLANES : COUNT_PLANES;

// One feature in one cell of a large node: a, b and n for each code, then the squares.
constexpr int LARGE_WORDS = 769;
constexpr int LARGE_SQUARES = 3 * N_CODES;

// One histogram: of a feature in a node's first pass, and of an environment after it.
struct Plane {
  u32 words[WORDS][N_CODES];
  u32 squares[3];  // an odd length puts one code of different planes into different banks

  // In the scan a lane owns 8 neighbouring codes, while in scoring neighbouring lanes own
  // neighbouring codes. This order keeps both free of bank conflicts.
  static INLINE int slot(int code) { return code ^ (code >> 5); }

  template <class T> static INLINE void add_words(u32* low, u32* high, T amount) {
    if (!amount) return;
    const u32 part = (u32)amount, before = atomicAdd(low, part);
    if (sizeof(T) == 4) return;
    const u32 rest = (u32)((u64)amount >> 32) + (before + part < before);
    if (rest) atomicAdd(high, rest);
  }

  // Adds one entry.
  INLINE void add(int code, Sums sums) {
    u32* cell = &words[0][0] + slot(code);
    if (REGRESSION) {
      add_words(cell + A_WORD * N_CODES, cell + (A_WORD + 1) * N_CODES, sums.a);
      add_words(cell + B_WORD * N_CODES, cell + (B_WORD + 1) * N_CODES, sums.b);
    } else {  // it has one class, so one addition serves lanes of either
      u32* own = cell + (sums.a ? A_WORD : B_WORD) * N_CODES;
      add_words(own, own + N_CODES, (SumA)(sums.a + sums.b));
    }
    if (WEIGHTED) atomicAdd(cell + N_WORD * N_CODES, (u32)sums.n);
  }

  INLINE void add_squares(i64 amount) { add_words(&squares[0], &squares[1], amount); }
  INLINE i64 get_squares() const { return (i64)squares[1] << 32 | squares[0]; }

  template <class T> static INLINE T get_words(const u32* low) {
    return (T)(sizeof(T) == 4 ? low[0] : (u64)low[N_CODES] << 32 | low[0]);
  }

  INLINE Sums get(int code) const {
    const u32* cell = &words[0][0] + slot(code);
    return {get_words<SumA>(cell + A_WORD * N_CODES), get_words<SumB>(cell + B_WORD * N_CODES),
            WEIGHTED ? (i32)cell[N_WORD * N_CODES] : 0};
  }

  template <class T> static INLINE void set_words(u32* low, T value) {
    low[0] = (u32)value;
    if (sizeof(T) == 8) low[N_CODES] = (u32)((u64)value >> 32);
  }

  INLINE void set(int code, Sums sums) {
    u32* cell = &words[0][0] + slot(code);
    set_words(cell + A_WORD * N_CODES, sums.a);
    set_words(cell + B_WORD * N_CODES, sums.b);
    if (WEIGHTED) cell[N_WORD * N_CODES] = (u32)sums.n;
  }

  // The whole block fills the plane, each thread with the sums of its own code.
  INLINE void fill(Sums sums, i64 all_squares) {
    set(threadIdx.x, sums);
    if (threadIdx.x) return;
    squares[0] = (u32)all_squares;
    squares[1] = (u32)((u64)all_squares >> 32);
  }

  // One warp turns it into running sums over the codes. With `keep_a`, those of `a` already are.
  INLINE void scan(bool keep_a) {
    const int first = 8 * lane_index();
    Sums own = {};
#pragma unroll 2
    for (int code = first; code < first + 8; code++) own = own + get(code);
    Sums running = {warp_sum_before(own.a), warp_sum_before(own.b), WEIGHTED ? warp_sum_before(own.n) : 0};
#pragma unroll 2
    for (int code = first; code < first + 8; code++) {
      const Sums here = get(code);
      running = running + here;
      if (keep_a) running.a = here.a;
      set(code, running);
    }
  }

  // After the scan. The missing code is no threshold, and reads as an empty one.
  INLINE Counts read(const Job& job, int code) const {
    const Sums total = get(MISSING_CODE), values = get(ALL_VALUES), below = get(smaller(code, ALL_VALUES));
    const int rows_before = code ? get(code - 1).rows() : 0;
    return {below, total - values, total, job.needs_squares() ? get_squares() : 0, below.rows() - rows_before};
  }
};

// Where a large node keeps the feature that it drew at `rank`. Relatives draw in different orders,
// so for subtraction they all keep to the wave's.
INLINE int large_place(const Wave& wave, int feature, int rank) { return wave.places ? wave.places[feature] : rank; }

// A large node has a cell for each environment, or one for all if it is not scored by environment.
// With many classes each of those is a cell for each class, of which `b` stays 0.
INLINE i64* large_cell(const Job& job, const Level& level, int place, int env, int k) {
  const i64 feature = (i64)job.node.large * job.rule.max_features + place;
  const i64 cell = feature * job.wave.large_envs + (job.by_env() ? env : 0);
  return level.large_sums + (MANY_CLASSES ? cell * job.table.n_classes + k : cell) * LARGE_WORDS;
}

// The whole block fills a plane with a large node's sums over the environments `first` to `last`.
INLINE void fill_from_large(Plane& plane, const Job& job, const Level& level, int place, int first, int last,
                            Pair pair) {
  Sums sums = {};
  i64 squares = 0;
#pragma unroll 1
  for (int env = first; env <= (job.by_env() ? last : first); env++) {
    const i64* cell = large_cell(job, level, place, env, pair.a);
    const i64* own = cell + threadIdx.x;
    sums = sums + Sums{(SumA)own[0], MANY_CLASSES ? 0 : (SumB)own[N_CODES], WEIGHTED ? (i32)own[2 * N_CODES] : 0};
    if (job.needs_squares()) squares += cell[LARGE_SQUARES];
    if (!MANY_CLASSES || pair.b == job.table.n_classes) continue;
    own = large_cell(job, level, place, env, pair.b) + threadIdx.x;
    sums = sums + Sums{0, (SumB)own[0], WEIGHTED ? (i32)own[2 * N_CODES] : 0};
  }
  plane.fill(sums, squares);
}

// The whole block reads the codes of the entries `begin:end` for `width` features. It counts them
// in a plane for each feature, unless `planes` is null, and keeps them in `gathered`, unless that is.
//
// A thread owns one feature, and a quad of entries at a time. Neighbouring threads own the same
// quad, so that a warp's load touches three or four rows of the table, and not 32.
INLINE void read_codes(const Job& job, const i32* features, int width, int begin, int end, Pair pair,
                       Plane* planes, u32* gathered) {
  const Table& table = job.table;
  const int plane = threadIdx.x % width, stride = 4 * (THREADS / width), own = 4 * (threadIdx.x / width);
  if (own >= stride) return;
  // Memory moves in sectors of 32 bytes. A node that holds many of the rows uses more of a column's.
  const i64 per_column = smaller(table.n_rows / job.node.size, 32);
  const bool by_column = width * per_column <= smaller(table.n_features + 32, 32 * width);
  const u8* codes = by_column ? table.columns + (i64)features[plane] * table.n_rows : table.codes + features[plane];
  const u32 step = by_column ? 1 : table.n_features, last = end - 1;

  u64 next[4];  // loaded a turn ahead, as the codes' addresses wait on them
#pragma unroll
  for (u32 k = 0; k < 4; k++) next[k] = __ldg(job.rows + smaller(k + begin + own, last));
#pragma unroll 1
  for (u32 first = (u32)begin + own; first <= last; first += stride) {
    u64 entries[4];
    u32 found[4];
#pragma unroll
    for (u32 k = 0; k < 4; k++) {
      entries[k] = next[k];
      found[k] = __ldg(codes + (u64)(u32)row_of(entries[k]) * step);
      next[k] = __ldg(job.rows + smaller(first + stride + k, last));
    }
#pragma unroll
    for (u32 k = 0; k < 4; k++)
      if (planes && first + k <= last) planes[plane].add(found[k], placed(job.amounts(entries[k]), entries[k], pair));
    if (gathered)
      gathered[(i64)(first / 4) * job.rule.max_features + plane] =
          found[0] | found[1] << 8 | found[2] << 16 | found[3] << 24;
  }
}
