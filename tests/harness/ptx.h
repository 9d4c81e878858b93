// What translated PTX calls. It follows cuda_on_host.h, whose scheduler runs the threads.
//
// Every register is held as 64 bits, and an instruction reads it as the type that it names.
#include <stdint.h>

typedef bool pred;
typedef uint8_t u8, b8;
typedef uint16_t u16, b16;
typedef uint32_t u32, b32;
typedef uint64_t u64, b64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef float f32;
typedef double f64;
typedef unsigned __int128 u128;
typedef __int128 s128;

#define AS(type, bits) __builtin_bit_cast(type, bits)
// g++ compiles a long kernel much faster if these stay calls.
#define CALLED [[gnu::noinline]] static

namespace ptx {

// What one block has done. `WORK` in ptx.py.
struct Work {
  s64 instructions, shared_atomics, global_atomics, global_bytes, stores;
};

enum Space { GLOBAL, SHARED };

alignas(16) __shared__ char shared_memory[48 << 10];
static unsigned shared_bytes, n_threads, n_blocks;
static Work *all_work, *work;

// Starts a thread. It is false for those that only fill up the block's last warp.
static bool enter(unsigned own_shared_bytes) {
  shared_bytes = own_shared_bytes;
  work = all_work + blockIdx.x;
  return threadIdx.x < n_threads;
}

static const char* launch(void (*kernel)(void**), void** args, int blocks, int threads, unsigned seed, Work* out) {
  n_blocks = blocks, n_threads = threads, all_work = out;
  return host::launch(kernel, args, blocks, (threads + 31) / 32 * 32, seed);
}

// Where `size` bytes lie on the host. A shared address is an offset of 32 bits.
template <Space space> static void* locate(u64 address, unsigned size) {
  if (address % size) host::fail("a misaligned address");
  if (space == GLOBAL) return work->global_bytes += size, (void*)address;
  if ((u64)(u32)address + size > shared_bytes) host::fail("an address outside shared memory");
  return shared_memory + (u32)address;
}

template <Space space> CALLED void* to_load(u64 address, unsigned size) { return locate<space>(address, size); }

template <Space space> CALLED void* to_store(u64 address, unsigned size) {
  work->stores++;
  return locate<space>(address, size);
}

template <Space space> CALLED void* to_update(u64 address, unsigned size) {
  (space == GLOBAL ? work->global_atomics : work->shared_atomics)++;
  return to_store<space>(address, size);
}

template <class T> static T divide(T a, T b) { return b ? a / b : -1; }  // a GPU does not trap
template <class T> static T remainder(T a, T b) { return b ? a % b : -1; }

// A shift by the whole width or more does not wrap around.
template <class T> static T shift_left(T a, u32 n) { return n < 8 * sizeof a ? a << n : 0; }
template <class T> static T shift_right(T a, u32 n) { return n < 8 * sizeof a ? a >> n : a < 0 ? -1 : 0; }

// A NaN loses to a number, and -0 is below +0.
CALLED f64 least(f64 a, f64 b) { return a == b ? AS(f64, AS(u64, a) | AS(u64, b)) : a < b || b != b ? a : b; }
CALLED f64 most(f64 a, f64 b) { return -least(-a, -b); }

static f32 flush_subnormal(f32 x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }

static s64 saturate(f64 x) { return x >= 0x1p63 ? INT64_MAX : x >= -0x1p63 ? (s64)x : INT64_MIN; }

static u64 insert_bits(u64 field, u64 into, u8 position, u8 length) {
  const u64 mask = shift_left(shift_left<u64>(1, length) - 1, position);
  return (into & ~mask) | (shift_left(field, position) & mask);
}

static u64 extract_bits(u64 from, u8 position, u8 length) {
  return shift_right(from, position) & (shift_left<u64>(1, length) - 1);
}

CALLED u32 reverse_bits(u32 bits) {
  u32 reversed = 0;
  for (int i = 0; i < 32; i++, bits >>= 1) reversed = reversed << 1 | (bits & 1);
  return reversed;
}

// Each of four nibbles picks one of eight bytes or, with its top bit, that byte's sign.
CALLED u32 permute_bytes(u32 low, u32 high, u32 nibbles) {
  const u32 words[] = {low, high};
  u8 picked[4];
  for (int i = 0; i < 4; i++, nibbles >>= 4) {
    const s8 byte = ((const s8*)words)[nibbles & 7];
    picked[i] = nibbles & 8 ? byte >> 7 : byte;
  }
  return AS(u32, picked);
}

// Only whole warps are known: `segments` must hold nothing but the usual bound on the lane.
CALLED u32 shuffle(u32 value, int lane, u32 segments, u32 bound, u32 mask, int line) {
  if (segments != bound) host::fail("a shuffle within part of a warp");
  return host::exchange(mask, value, lane, line);
}

}  // namespace ptx
