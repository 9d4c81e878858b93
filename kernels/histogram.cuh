// A block's histograms in shared memory, and their copies in global memory for large nodes.
#pragma once
#include "sums.cuh"

// Shared atomics are native only at 32 bits, so a 64-bit sum is kept as two words.
constexpr int A_WORD = 0, B_WORD = sizeof(SumA) / 4, N_WORD = B_WORD + sizeof(SumB) / 4;
constexpr int WORDS = N_WORD + WEIGHTED;
constexpr int COUNT_PLANES = 8;
constexpr int WEIGHTED_PLANES = 4;
constexpr int PLANES = WEIGHTED ? WEIGHTED_PLANES : COUNT_PLANES;

// One feature in one environment of a large node: a, b and n for each code, then the squares.
constexpr int LARGE_WORDS = 769;
constexpr int LARGE_SQUARES = 3 * N_CODES;

// A plane is one histogram: of an environment when scoring, and of a feature in count_large.
struct Histogram {
  u32 words[PLANES][WORDS][N_CODES];
  u32 squares[PLANES][2];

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

  INLINE void add(int plane, int code, Sums sums) {
    u32* cell = &words[plane][0][slot(code)];
    add_words(cell + A_WORD * N_CODES, cell + (A_WORD + 1) * N_CODES, sums.a);
    add_words(cell + B_WORD * N_CODES, cell + (B_WORD + 1) * N_CODES, sums.b);
    if (WEIGHTED) atomicAdd(cell + N_WORD * N_CODES, (u32)sums.n);
  }

  INLINE void add_squares(int plane, i64 amount) {
    add_words(&squares[plane][0], &squares[plane][1], amount);
  }

  INLINE i64 get_squares(int plane) const { return (i64)squares[plane][1] << 32 | squares[plane][0]; }

  template <class T> static INLINE T get_words(const u32* low) {
    return (T)(sizeof(T) == 4 ? low[0] : (u64)low[N_CODES] << 32 | low[0]);
  }

  INLINE Sums get(int plane, int code) const {
    const u32* cell = &words[plane][0][slot(code)];
    return {get_words<SumA>(cell + A_WORD * N_CODES), get_words<SumB>(cell + B_WORD * N_CODES),
            WEIGHTED ? (i32)cell[N_WORD * N_CODES] : 0};
  }

  template <class T> static INLINE void set_words(u32* low, T value) {
    low[0] = (u32)value;
    if (sizeof(T) == 8) low[N_CODES] = (u32)((u64)value >> 32);
  }

  INLINE void set(int plane, int code, Sums sums) {
    u32* cell = &words[plane][0][slot(code)];
    set_words(cell + A_WORD * N_CODES, sums.a);
    set_words(cell + B_WORD * N_CODES, sums.b);
    if (WEIGHTED) cell[N_WORD * N_CODES] = (u32)sums.n;
  }

  INLINE void set_squares(int plane, i64 value) {
    squares[plane][0] = (u32)value;
    squares[plane][1] = (u32)((u64)value >> 32);
  }

  // The whole block fills the first planes, from `stored` or, if that is null, with 0.
  INLINE void reset(int n_planes, const i64* stored) {
    const int code = threadIdx.x;
    for (int plane = 0; plane < n_planes; plane++) {
      Sums sums = {};
      if (stored) {
        const i64* own = stored + plane * LARGE_WORDS + code;
        sums = {(SumA)own[0], (SumB)own[N_CODES], WEIGHTED ? (i32)own[2 * N_CODES] : 0};
      }
      set(plane, code, sums);
      if (code == 0) set_squares(plane, stored ? stored[plane * LARGE_WORDS + LARGE_SQUARES] : 0);
    }
  }

  // One warp turns a plane into running sums over the codes.
  INLINE void scan(int plane) {
    const int first = 8 * lane_index();
    Sums own = {};
    for (int code = first; code < first + 8; code++) own = own + get(plane, code);
    Sums running = {warp_sum_before(own.a), warp_sum_before(own.b), WEIGHTED ? warp_sum_before(own.n) : 0};
    for (int code = first; code < first + 8; code++) {
      running = running + get(plane, code);
      set(plane, code, running);
    }
  }
};

// Where a large node keeps the sums of one of its features in one environment.
INLINE i64* large_sums(const Job& job, const Level& level, int rank, int env) {
  const i64 feature = (i64)job.node.large * job.rule.max_features + rank;
  return level.large_sums + (feature * job.wave.large_envs + env) * LARGE_WORDS;
}
