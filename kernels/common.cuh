// Types, constants and warp helpers for every kernel. The constants mirror gpuirf/_backends/protocol.py.
#pragma once

typedef unsigned char u8;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef double f64;

#define INLINE __device__ __forceinline__

constexpr int ENV_SHIFT = 48;
constexpr int CLASS_SHIFT = 36;
constexpr int ROW_SHIFT = 5;
constexpr int MAX_CLASSES = 4096;
constexpr int MAX_ROWS = 2147483647;
constexpr int MAX_DRAWS = 31;
constexpr int MOST_SHARE = 3;
constexpr int N_CODES = 256;
constexpr int MISSING_CODE = 255;
constexpr int ALL_VALUES = 254;
constexpr int MISSING_LEFT = 0;
constexpr int MISSING_RIGHT = 1;
constexpr int MISSING_UNSEEN = 2;
constexpr int N_BUCKETS = 8;
constexpr int WEIGHT = 0;
constexpr int TARGET = 1;
constexpr int SQUARE = 2;
constexpr int LEVEL = 3;

// From rules.py: the rules that have a disagreement, and a `Base`.
constexpr int INVARIANT = 0;
constexpr int STABLE = 3;
constexpr int DIRECTIONAL = 4;
constexpr int WORST = 1;
constexpr int BASE_ONLY = -1;

// Every kernel is launched with one-dimensional blocks of this many threads.
constexpr int THREADS = 256;
constexpr int WARPS = THREADS / 32;
constexpr u32 ALL_LANES = 0xffffffffu;

// Asking for two blocks per multiprocessor allows 128 registers, with which no kernel spills.
#define KERNEL_WITH(blocks) extern "C" __global__ void __launch_bounds__(THREADS, blocks)
#define KERNEL KERNEL_WITH(2)

INLINE int lane_index() { return threadIdx.x % 32; }
INLINE int warp_in_block() { return threadIdx.x / 32; }
INLINE i64 thread_in_grid() { return (i64)blockIdx.x * THREADS + threadIdx.x; }
INLINE i64 warp_in_grid() { return (i64)blockIdx.x * WARPS + warp_in_block(); }

INLINE f64 infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

template <class T> INLINE T larger(T a, T b) { return a > b ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b ? a : b; }

// A record of 16 bytes, in one load. Its array must be aligned to 16, as every allocation is.
template <class T> INLINE T load_whole(const T* at) {
  static_assert(sizeof(T) == sizeof(uint4));
  const uint4 words = __ldg((const uint4*)at);
  T whole;
  memcpy(&whole, &words, sizeof whole);
  return whole;
}

// Blocks talk to each other only through integer atomics, whose result has no order.
INLINE void add_to(i64* total, i64 amount) {
  if (amount) atomicAdd((u64*)total, (u64)amount);
}

// The warp functions need all 32 lanes.
template <class T> INLINE T warp_sum(T value) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
  return value;
}

template <class T> INLINE T warp_max(T value) {
  for (int step = 16; step; step /= 2) value = larger(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

// The sum over the lanes before this one.
template <class T> INLINE T warp_sum_before(T own) {
  T value = own;
  for (int step = 1; step < 32; step *= 2) {
    const T earlier = __shfl_up_sync(ALL_LANES, value, step);
    if (lane_index() >= step) value += earlier;
  }
  return value - own;
}

// The first i in [begin, end) for which `reached(i)` holds, or `end`.
template <class Test> INLINE int first_where(int begin, int end, Test reached) {
  while (begin < end) {
    const int middle = begin + (end - begin) / 2;
    if (reached(middle)) end = middle;
    else begin = middle + 1;
  }
  return begin;
}
