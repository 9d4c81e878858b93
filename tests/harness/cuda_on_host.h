// Enough of CUDA for g++ to compile and run the kernels on one host thread.
//
// Blocks run one after another, in shuffled order. A block's threads are fibers. Each runs alone
// until it reaches a barrier or a warp function, and each warp runs as far ahead of the others as
// the barriers let it, all in shuffled order. So a missing barrier gives a wrong result. Shared
// memory is poisoned before every block, and a barrier that not all threads reach is an error.
// Races between blocks, and a plain update where an atomic one belongs, are left to races.h.
//
// It keeps to light headers, as parsing the C++ library would take longer than most kernels do.
#include <setjmp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One section holds all shared memory, so that it can be poisoned.
#define __shared__ static __attribute__((section("shared_memory")))
static char shared_anchor __attribute__((section("shared_memory"), used));
extern char __start_shared_memory[] __attribute__((visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((visibility("hidden")));

struct Index {
  unsigned x;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
static Index threadIdx, blockIdx;

extern "C" {
int lost_barrier;  // the line of a barrier to ignore, which Python sets
}

namespace host {

constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 128 << 10, PAGE_BYTES = 16 << 10;

enum State { READY, AT_WARP_CALL, AT_BARRIER, FINISHED };

struct Fiber {
  jmp_buf context;
  bool started;
  State state;
  int line;  // of the call that it waits in
  unsigned long long offered;
  char* stack;
  unsigned barriers, warp_barriers;  // how many __syncthreads and __syncwarp it has reached
};

static Fiber fibers[MAX_THREADS];
static unsigned long long exchanged[MAX_THREADS];  // what each thread offered at its last warp call
static jmp_buf scheduler, failure;
static void (*kernel)(void**);
static void** arguments;
static unsigned long long random_state;
static char problem[200];
static unsigned n_launches;
static volatile bool in_kernel;

// Set while an atomic function runs.
static volatile bool atomically;

[[gnu::noinline]] static void wait(State state, int line) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  self.line = line;
  in_kernel = false;
  if (!_setjmp(self.context)) _longjmp(scheduler, 1);
  in_kernel = true;
}

static void barrier(int line) {
  if (line == lost_barrier) return;
  fibers[threadIdx.x].barriers++;
  wait(AT_BARRIER, line);
}

static void warp_barrier(int line) {
  if (line == lost_barrier) return;
  fibers[threadIdx.x].warp_barriers++;
  wait(AT_WARP_CALL, line);
}

static void fiber_main() {
  in_kernel = true;
  for (;;) {
    kernel(arguments);
    wait(FINISHED, 0);
  }
}

// A fiber is made once with makecontext. After that it switches by _longjmp, which unlike
// swapcontext makes no system call.
[[gnu::noinline]] static void resume(int thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  Fiber& fiber = fibers[threadIdx.x];
  if (fiber.started) _longjmp(fiber.context, 1);
  fiber.started = true;
  static ucontext_t start;
  getcontext(&start);
  if (!fiber.stack)
    fiber.stack = (char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  start.uc_stack.ss_sp = fiber.stack;
  start.uc_stack.ss_size = STACK_BYTES;
  mprotect(start.uc_stack.ss_sp, PAGE_BYTES, PROT_NONE);
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

// Whether the threads `first:first + n` all wait at the same place.
static bool together(int first, int n) {
  for (int t = first; t < first + n; t++)
    if (fibers[t].state != fibers[first].state || fibers[t].line != fibers[first].line) {
      snprintf(problem, sizeof problem, "threads %d and %d diverge: they wait at lines %d and %d (0 is the end)",
               first, t, fibers[first].line, fibers[t].line);
      return false;
    }
  return true;
}

static unsigned random_bits() {
  random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
  return random_state >> 33;
}

// The numbers under n, in a random order.
struct Shuffled {
  int *order, n;
  explicit Shuffled(int n) : order(new int[n]()), n(n) {
    for (int i = 0; i < n; i++) {
      const int j = random_bits() % (i + 1);
      order[i] = order[j], order[j] = i;
    }
  }
  ~Shuffled() { delete[] order; }
  const int* begin() const { return order; }
  const int* end() const { return order + n; }
};

// Runs a warp to its next barrier, or to the end.
static bool run_warp(int first) {
  for (;;) {
    const unsigned start = random_bits() % 32, stride = random_bits() % 32 | 1;  // odd, so it visits each lane
    for (unsigned i = 0; i < 32; i++) resume(first + (start + i * stride) % 32);
    if (!together(first, 32)) return false;
    if (fibers[first].state != AT_WARP_CALL) return true;
    for (int t = first; t < first + 32; t++) exchanged[t] = fibers[t].offered;
  }
}

static bool run_block(int n_threads) {
  memset(__start_shared_memory, 0xCD, __stop_shared_memory - __start_shared_memory);
  for (int t = 0; t < n_threads; t++) fibers[t].barriers = fibers[t].warp_barriers = 0;
  do {
    for (int warp : Shuffled(n_threads / 32))
      if (!run_warp(32 * warp)) return false;
    if (!together(0, n_threads)) return false;
  } while (fibers[0].state != FINISHED);
  return true;
}

// Returns null, or what went wrong.
static const char* launch(void (*body)(void**), void** args, int n_blocks, int n_threads, unsigned seed) {
  kernel = body;
  arguments = args;
  random_state = seed;
  n_launches++;
  problem[0] = 0;
  if (!_setjmp(failure))
    for (int block : Shuffled(n_blocks)) {
      blockIdx.x = block;
      if (!run_block(n_threads) || problem[0]) break;
    }
  if (!problem[0]) return nullptr;
  for (Fiber& fiber : fibers) fiber.started = false;
  return problem;
}

// Ends the launch at once.
[[noreturn]] inline void fail(const char* what) {
  snprintf(problem, sizeof problem, "%s, in thread %u of block %u", what, threadIdx.x, blockIdx.x);
  _longjmp(failure, 1);
}

// Every warp function here takes the whole warp. A lane outside it keeps its own value.
template <class T> T exchange(unsigned mask, T value, int lane, int line) {
  if (mask != ~0u) __builtin_trap();
  fibers[threadIdx.x].offered = 0;
  memcpy(&fibers[threadIdx.x].offered, &value, sizeof value);
  wait(AT_WARP_CALL, line);
  if (0 <= lane && lane < 32) memcpy(&value, &exchanged[threadIdx.x / 32 * 32 + lane], sizeof value);
  return value;
}

inline unsigned ballot(unsigned mask, bool vote, int line) {
  exchange(mask, vote, -1, line);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= (unsigned)exchanged[threadIdx.x / 32 * 32 + lane] << lane;
  return votes;
}

template <class... Args, size_t... I> void call(void (*f)(Args...), void** args, std::index_sequence<I...>) {
  in_kernel = false;  // reading the arguments is no access to device memory
  [f](Args... values) __attribute__((noinline)) {
    in_kernel = true;
    f(values...);
  }(*(Args*)args[I]...);
}

template <class... Args> void call(void (*f)(Args...), void** args) {
  call(f, args, std::index_sequence_for<Args...>());
}

template <class... Args> bool sizes_match(void (*)(Args...), const int* sizes) {
  int i = 0;
  return ((sizes[i++] == sizeof(Args)) && ...) && sizes[i] == 0;
}

template <class T, class Update> T atomic(T* at, Update update) {
  atomically = true;
  const T before = *(volatile T*)at;
  *(volatile T*)at = update(before);
  atomically = false;
  return before;
}

template <class To, class From> To bits_as(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

}  // namespace host

// `sizes` lists the arguments' sizes, and ends with 0.
#define EXPORT(name)                                                                                \
  extern "C" const char* launch_##name(void** args, const int* sizes, int blocks, int threads,      \
                                       unsigned seed) {                                             \
    if (!host::sizes_match(name, sizes)) return "the arguments do not fit the signature";           \
    return host::launch([](void** a) { host::call(name, a); }, args, blocks, threads, seed);        \
  }

#define __syncthreads() host::barrier(__LINE__)
#define __syncwarp() host::warp_barrier(__LINE__)
#define __ballot_sync(mask, vote) host::ballot(mask, vote, __LINE__)
#define __shfl_sync(mask, value, lane) host::exchange(mask, value, lane, __LINE__)
#define __shfl_up_sync(mask, value, by) host::exchange(mask, value, (int)(threadIdx.x % 32) - (by), __LINE__)
#define __shfl_xor_sync(mask, value, bits) host::exchange(mask, value, (threadIdx.x % 32) ^ (bits), __LINE__)

template <class T> T atomicAdd(T* at, T amount) { return host::atomic(at, [=](T x) { return x + amount; }); }
template <class T> T atomicMax(T* at, T value) { return host::atomic(at, [=](T x) { return x > value ? x : value; }); }
template <class T> T __ldg(const T* at) { return *at; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline double __longlong_as_double(long long bits) { return host::bits_as<double>(bits); }
inline long long __double_as_longlong(double value) { return host::bits_as<long long>(value); }
inline float __uint_as_float(unsigned bits) { return host::bits_as<float>(bits); }
#define fabs __builtin_fabs
#define nextafter __builtin_nextafter
#define rint __builtin_rint
#define sqrt __builtin_sqrt
