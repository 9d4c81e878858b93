// Finds data races. It follows cuda_on_host.h in a unit that is compiled with -fsanitize=thread,
// which calls the functions at the end of this file before every load and store.
//
// Two threads race on a byte if one writes it, they are not both atomic, and no barrier that both
// take part in lies between them. Nothing orders two blocks, and a shuffle orders no memory.
#include <unordered_map>

extern char __ehdr_start[] __attribute__((visibility("hidden")));
extern char _end[] __attribute__((visibility("hidden")));

#define UNWATCHED __attribute__((no_sanitize_thread))

namespace races {

enum Kind { READ, WRITE, ATOMIC, N_KINDS };
constexpr const char* VERBS[] = {"reads", "writes", "atomically updates"};
constexpr size_t LINE_BYTES = 64;

struct Access {
  unsigned launch, block, thread, barriers, warp_barriers;
};

// For each byte and kind: the latest access, and an earlier one that was not ordered before it.
struct Line {
  Access latest[LINE_BYTES][N_KINDS], rival[LINE_BYTES][N_KINDS];
};

static std::unordered_map<size_t, Line> lines;
static unsigned lines_launch;

UNWATCHED static bool ordered(const Access& a, const Access& b, bool shared) {
  if (a.launch != b.launch) return true;
  if (a.block != b.block) return shared;  // each block has its own
  if (a.thread == b.thread || a.barriers < b.barriers) return true;
  return a.thread / 32 == b.thread / 32 && a.warp_barriers < b.warp_barriers;
}

UNWATCHED static void check(const Access& earlier, int did, const Access& now, Kind does, bool shared) {
  if (ordered(earlier, now, shared)) return;
  snprintf(host::problem, sizeof host::problem,
           "race in %s memory: thread %u of block %u %s what thread %u of block %u %s",
           shared ? "shared" : "global", now.thread, now.block, VERBS[does], earlier.thread,
           earlier.block, VERBS[did]);
}

UNWATCHED static void note(char* at, size_t size, Kind kind) {
  if (!host::in_kernel) return;
  const host::Fiber& fiber = host::fibers[threadIdx.x];
  const bool shared = __start_shared_memory <= at && at < __stop_shared_memory;
  const bool on_stack = fiber.stack <= at && at < fiber.stack + host::STACK_BYTES;
  if (!shared && (on_stack || (__ehdr_start <= at && at < _end))) return;

  host::in_kernel = false;  // the map's own loads and stores come here too
  if (lines_launch != host::n_launches) lines.clear();
  lines_launch = host::n_launches;
  if (host::atomically) kind = ATOMIC;
  const Access now = {host::n_launches, blockIdx.x, threadIdx.x, fiber.barriers, fiber.warp_barriers};
  Line* line = nullptr;
  for (size_t byte = (size_t)at; byte < (size_t)at + size; byte++) {
    if (!line || byte % LINE_BYTES == 0) line = &lines[byte / LINE_BYTES];
    Access *latest = line->latest[byte % LINE_BYTES], *rival = line->rival[byte % LINE_BYTES];
    for (int other = 0; other < N_KINDS; other++) {
      if (other == kind && kind != WRITE) continue;
      check(latest[other], other, now, kind, shared);
      check(rival[other], other, now, kind, shared);
    }
    if (!ordered(latest[kind], now, shared)) rival[kind] = latest[kind];
    latest[kind] = now;
  }
  host::in_kernel = true;
}

}  // namespace races

#define HOOK extern "C" UNWATCHED void
#define HOOKS(size)                                                              \
  HOOK __tsan_read##size(void* at) { races::note((char*)at, size, races::READ); } \
  HOOK __tsan_write##size(void* at) { races::note((char*)at, size, races::WRITE); }

HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
HOOK __tsan_read_range(void* at, long size) { races::note((char*)at, size, races::READ); }
HOOK __tsan_write_range(void* at, long size) { races::note((char*)at, size, races::WRITE); }
HOOK __tsan_init() {}
