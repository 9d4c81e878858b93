// Find each open node's best split, for each of its penalties. Compiled once for each variant in
// sums.cuh. Nodes take one of three paths, by size:
//     tiny    score_tiny: no histogram; each row's own value is a threshold
//     middle  score_nodes: counts into shared memory, and scores
//     large   count_large spreads the counting over many blocks, then score_nodes reads its sums
//
// Where every feature is tried, the larger child of a large node is not counted: subtract_siblings
// finds its sums. Where a level has few nodes, each has several blocks in score_nodes.
//
// A penalised score is never below its G. So, as on the CPU, features are taken in the order of their
// lowest G, and only the thresholds whose G could still win are scored across the environments.
#include "candidates.cuh"
#include "histogram.cuh"
#include "score.cuh"

// A limit that lets in every G but the +inf of a split that is not allowed.
constexpr f64 ANY = 1e300;

// No threshold whose G is over this can beat a candidate with that score.
INLINE f64 limit_for(f64 score) { return POOLED_BASE ? smaller(score, ANY) : ANY; }

// Tells a node's other blocks of a limit, and returns the lowest that any has told so far. Which that
// is depends on their timing, but every one of them lets the best candidate through. The word holds
// how far the limit's bits are under those of ANY, as the bits of numbers from 0 up are in order.
INLINE f64 share_limit(const Level& level, int node, f64 limit) {
  if (!POOLED_BASE || level.n_slices == 1) return limit;
  const u64 any = __double_as_longlong(ANY), own = any - __double_as_longlong(larger(limit, 0.0));
  const u64 theirs = atomicMax(&level.extents[node].under_limit, own);
  return smaller(limit, __longlong_as_double(any - theirs));
}

INLINE Candidate make_candidate(Scored scored, f64 penalty, int rank, int code, int side, int bin, bool has_missing) {
  if (scored.pooled == infinity()) return no_candidate();
  return {scored.base + penalty * scored.disagreement, scored.pooled, scored.base, scored.disagreement,
          rank << RANK_SHIFT | code << 1 | side, bin << 8 | (has_missing ? side : MISSING_UNSEEN)};
}

INLINE Candidate* best_for(const Job& job, const Level& level, int penalty) {
  return level.candidates + job.node.slot + penalty - job.node.first_penalty;
}

struct TinyRows {
  u64 entry[32];
  Sums amounts[32];
  u8 code[32];
};

struct TinySource {
  static constexpr int WINDOW = 1;
  const Job& job;
  const TinyRows& rows;
  int code;
  Counts counts;

  INLINE void load(int begin, int end, int, Pair pair) {
    counts = {};
    counts.rows_here = code != MISSING_CODE;
#pragma unroll 2
    for (int i = begin; i < end; i++) {
      if (!in_pair(rows.entry[i], pair)) continue;
      const Sums sums = placed(rows.amounts[i], rows.entry[i], pair);
      counts.total = counts.total + sums;
      if (rows.code[i] == MISSING_CODE) counts.missing = counts.missing + sums;
      else if (rows.code[i] <= code) counts.below = counts.below + sums;
      if (job.needs_squares()) counts.squares += job.square(rows.entry[i]);
    }
  }

  INLINE Counts read(int) const { return counts; }
};

// A warp owns a tiny node, and a lane one of its at most 32 rows.
KERNEL score_tiny(Table table, Rule rule, Wave wave, Level level) {
  __shared__ TinyRows all_rows[WARPS];
  if (warp_in_grid() >= (i64)level.counters->tiny_nodes) return;
  const i64 index = level.tiny_nodes[warp_in_grid()];
  const int lane = lane_index();
  const Job job(table, rule, wave, level, index, level.nodes[index]);
  TinyRows& rows = all_rows[warp_in_block()];
  const u64 entry = rows.entry[lane] = job.rows[smaller(lane, job.node.size - 1)];
  rows.amounts[lane] = job.amounts(entry);
  for (int p = job.node.first_penalty; lane == 0 && p < job.node.stop_penalty; p++)
    *best_for(job, level, p) = no_candidate();

  f64 limit = ANY;
  for (int rank = 0; rank < job.node.n_drawn; rank++) {
    const int feature = level.features[index * rule.max_features + rank];
    const int code = rows.code[lane] = (u8)(lane < job.node.size ? code_of(table, entry, feature) : MISSING_CODE);
    __syncwarp();
    TinySource source = {job, rows, code};
#pragma unroll 1
    for (int side = MISSING_RIGHT; side >= MISSING_LEFT; side--) {
      const Children children = pool_node(job, source, side == MISSING_LEFT);
      const f64 pooled = children.allowed_impurity(job, feature);
      const int bin = children.takes_all_values() ? ALL_VALUES : code;
      const bool has_missing = children.rows_missing;
      if (__ballot_sync(ALL_LANES, pooled <= limit)) {
        const Scored scored = score_across(job, source, side == MISSING_LEFT, pooled <= limit ? pooled : infinity());
        for (int p = job.node.first_penalty; p < job.node.stop_penalty; p++)
          limit = limit_for(offer(make_candidate(scored, wave.penalties[p], rank, code, side, bin, has_missing),
                                  best_for(job, level, p)));
      }
      if (!has_missing) break;
    }
    __syncwarp();  // votes and shuffles do not order memory
  }
}

// The counts of one feature: from the codes that the first pass gathered, or a large node's sums.
//
// Among many classes, no load reads rows that it does not need. Pooled, the planes take a pair of
// classes each, so one pass serves 2 * PLANES classes. By environment, a class's rows lie in runs,
// which are looked up, and the reference class stays in the planes from one pair to the next.
struct BlockSource {
  static constexpr int WINDOW = PLANES;
  const Job& job;
  const Level& level;
  Plane* planes;
  int* run_ends;  // [PLANES][2 classes][begin and end], in shared memory
  int place;      // the feature's, in `large_sums` or else in `gathered`
  int code;
  // What the planes hold: some rows, by environment or else pooled from some class on.
  static constexpr int BY_ENV = -1;
  int held_begin = -1, held_end = -1, held_class = 0;
  int first_plane = 0;  // of the pair that was last asked for

  INLINE void load(int begin, int end, int first_env, Pair pair) {
    const bool pooled = first_env == POOLED, large = job.node.large >= 0;
    const int first_class = !pooled ? BY_ENV : MANY_CLASSES ? pair.a - pair.a % (2 * PLANES) : 0;
    // With two classes, where the rows begin tells where they end.
    const bool held = held_begin == begin && held_class == first_class && (!MANY_CLASSES || held_end == end);
    if (MANY_CLASSES) first_plane = pooled ? pair.a / 2 % PLANES : 0;
    if (held && (pooled || !MANY_CLASSES)) return;
    held_begin = begin, held_end = end, held_class = first_class;
    const bool keep_a = MANY_CLASSES && held && !large;

    const int first = env_of(job.rows[begin]), last = env_of(job.rows[end - 1]);
    const int n_pairs = MANY_CLASSES ? smaller((job.table.n_classes - first_class + 1) / 2, PLANES) : 1;
    const int n_planes = pooled ? n_pairs : last - first + 1;
    __syncthreads();
#pragma unroll 1
    for (int plane = 0; plane < n_planes; plane++) {
      const int k = first_class + 2 * plane, env = pooled ? first : first + plane;
      const Pair own = MANY_CLASSES && pooled ? Pair{k, k + 1} : pair;
      if (large) fill_from_large(planes[plane], job, level, place, env, pooled ? last : env, own);
      else planes[plane].fill({keep_a ? planes[plane].get(threadIdx.x).a : 0}, 0);
    }
    const bool in_runs = MANY_CLASSES && !pooled;
    if (in_runs && !large && threadIdx.x < 4 * n_planes) find_run_end(begin, end, first, pair, keep_a);
    __syncthreads();
    if (!large && in_runs) count_runs(2 * n_planes, pair);
    if (!large && !in_runs) count(begin, end, pooled ? 0 : first, pooled ? 0 : ~0, first_class);
    __syncthreads();
    for (int plane = warp_in_block(); plane < n_planes; plane += WARPS) planes[plane].scan(keep_a);
    __syncthreads();
  }

  INLINE const u32* words() const { return level.gathered + job.node.first_quad * job.rule.max_features + place; }

  // A thread owns every 256th entry. Its loads for four of them go out before the first is needed.
  INLINE void count(int begin, int end, int first_env, int env_mask, int first_class) {
    const u32* own_words = words();
    i64 squares = 0;  // summed for as long as the plane stays, since all lanes would add to one word
    int at = 0;
#pragma unroll 1
    for (u32 first = (u32)begin + threadIdx.x; first < (u32)end; first += 4 * THREADS) {
      u64 entries[4];
      int codes[4];
#pragma unroll
      for (u32 k = 0; k < 4; k++) {
        const u32 i = smaller(first + k * THREADS, (u32)end - 1);
        entries[k] = __ldg(job.rows + i);
        codes[k] = gathered_code(own_words, job.rule.max_features, i);
      }
#pragma unroll
      for (u32 k = 0; k < 4; k++) {
        const int even = MANY_CLASSES ? class_of(entries[k]) & ~1 : 0;
        const int plane = MANY_CLASSES ? (even - first_class) / 2 : (env_of(entries[k]) & env_mask) - first_env;
        if (first + k * THREADS >= (u32)end || (MANY_CLASSES && (plane < 0 || plane >= PLANES))) continue;
        planes[plane].add(codes[k], placed(job.amounts(entries[k]), entries[k], {even, even + 1}));
        if (!job.needs_squares()) continue;
        if (plane != at) planes[at].add_squares(squares), squares = 0, at = plane;
        squares += job.square(entries[k]);
      }
    }
    planes[at].add_squares(squares);
  }

  // A thread owns one of `run_ends`. The runs of a class that is already counted are left empty.
  INLINE void find_run_end(int begin, int end, int first_env, Pair pair, bool keep_a) {
    const int t = threadIdx.x, is_b = t / 2 % 2, is_end = t % 2;
    const u64 cell = (u64)(first_env + t / 4) * MAX_CLASSES + (is_b ? pair.b : pair.a) + is_end;
    auto reached = [&](int i) { return (job.rows[i] >> CLASS_SHIFT) >= cell; };
    run_ends[t] = keep_a && !is_b ? 0 : first_where(begin, end, reached);
  }

  // A thread owns every 256th entry of the runs, taken end to end.
  INLINE void count_runs(int n_runs, Pair pair) {
    u32 i = threadIdx.x;
#pragma unroll 1
    for (int run = 0; run < n_runs; run++) {
      const u32 begin = run_ends[2 * run], size = run_ends[2 * run + 1] - begin;
#pragma unroll 1
      for (; i < size; i += THREADS) {
        const u64 entry = job.rows[begin + i];
        const int own = gathered_code(words(), job.rule.max_features, begin + i);
        planes[run / 2].add(own, placed(job.amounts(entry), entry, pair));
      }
      i -= size;
    }
  }

  INLINE Counts read(int plane) const { return planes[first_plane + plane].read(job, code); }
};

// One warp scans a feature's pooled histogram, and finds its lowest G.
INLINE f64 lowest_impurity(const Job& job, Plane& plane, int feature) {
  plane.scan(false);
  __syncwarp();
  f64 lowest = infinity();
#pragma unroll 1
  for (int code = lane_index(); code < N_CODES; code += 32) {
    const Counts counts = plane.read(job, code);
#pragma unroll 1
    for (int left = 0; counts.rows_here && left <= (counts.missing.rows() > 0); left++) {
      Children children;
      children.add(counts, left);
      lowest = smaller(lowest, children.allowed_impurity(job, feature));
    }
  }
  return -warp_max(-lowest);
}

// The thresholds of one feature that could still win, closed up so that few warps score them.
struct Shortlist {
  f64 pooled[N_CODES], base[N_CODES], disagreement[N_CODES];
  u8 code[N_CODES], bin[N_CODES];
  u32 n_ever;  // listed so far, for all features
  f64 limit;
  i32 node;
};

// The whole block offers one feature's thresholds to the node's penalties. A thread owns a code,
// then a place in the list. At the end a warp owns every eighth penalty.
INLINE void search_feature(BlockSource source, int rank, int feature, Shortlist& list, u32& n_before) {
  const Job& job = source.job;
  const int t = threadIdx.x;
#pragma unroll 1
  for (int side = MISSING_RIGHT; side >= MISSING_LEFT; side--) {
    source.code = t;
    const Children children = pool_node(job, source, side == MISSING_LEFT);
    const f64 pooled = children.allowed_impurity(job, feature);
    const bool has_missing = children.rows_missing;
    if (pooled <= list.limit) {
      const int at = atomicAdd(&list.n_ever, 1u) - n_before;
      list.pooled[at] = pooled;
      list.code[at] = (u8)t;
      list.bin[at] = (u8)(children.takes_all_values() ? ALL_VALUES : t);
    }
    __syncthreads();
    const int n = list.n_ever - n_before;
    n_before += n;
    if (n) {
      if (t < n) source.code = list.code[t];
      const Scored scored = score_across(job, source, side == MISSING_LEFT, t < n ? list.pooled[t] : infinity());
      list.pooled[t] = scored.pooled, list.base[t] = scored.base, list.disagreement[t] = scored.disagreement;
    }
    __syncthreads();
    for (int p = job.node.first_penalty + warp_in_block(); n && p < job.node.stop_penalty; p += WARPS) {
      Candidate own = no_candidate();
      for (int at = lane_index(); at < n; at += 32) {
        const Candidate next = make_candidate({list.pooled[at], list.base[at], list.disagreement[at]},
                                              job.wave.penalties[p], rank, list.code[at], side,
                                              list.bin[at], has_missing);
        if (beats(next, own)) own = next;
      }
      const f64 limit = limit_for(offer(own, best_for(job, source.level, p)));
      if (p == job.node.stop_penalty - 1 && lane_index() == 0)  // the harshest penalty's is the highest
        list.limit = share_limit(source.level, list.node, limit);
    }
    __syncthreads();
    if (!has_missing) break;
  }
}

// A block owns one slice of a node's features, and takes them `width` at a time, at most PLANES. One
// pass over the rows gathers their codes and counts their pooled histograms, from which a warp finds a
// feature's lowest G. Many classes do not fit one plane, so their features are taken in the order drawn.
BUSY_KERNEL score_nodes(Table table, Rule rule, Wave wave, Level level, i32 width) {
  __shared__ Plane planes[PLANES];
  __shared__ Shortlist list;
  __shared__ f64 lowest[PLANES];
  __shared__ int run_ends[MANY_CLASSES ? 4 * PLANES : 1];
  __shared__ Node node;  // here its fields take no registers, and no pointer to them does
  const int listed = blockIdx.x / level.n_slices, slice = blockIdx.x % level.n_slices;
  if (listed >= (i64)level.counters->block_nodes) return;
  const int index = level.block_nodes[listed], first_rank = slice * level.slice_features;
  if (threadIdx.x == 0) {
    node = level.nodes[index];
    node.slot += slice * level.n_slots;
    node.n_drawn = smaller(node.n_drawn, first_rank + level.slice_features);
    list.n_ever = 0, list.limit = ANY, list.node = index;
  }
  __syncthreads();
  const Job job(table, rule, wave, level, index, node);
  const bool ordered = POOLED_BASE && !MANY_CLASSES && level.slice_features > 1;
  const bool large = job.node.large >= 0;
  for (int p = job.node.first_penalty + warp_in_block(); lane_index() == 0 && p < job.node.stop_penalty; p += WARPS)
    *best_for(job, level, p) = no_candidate();

  u32 n_listed = 0;
  for (int first = first_rank; first < job.node.n_drawn; first += width) {
    const i32* features = level.features + (i64)index * rule.max_features + first;
    const int n = smaller(width, job.node.n_drawn - first), size = job.node.size;
    for (int plane = 0; ordered && plane < n; plane++) {
      if (!large) planes[plane].fill({}, 0);
      else
        fill_from_large(planes[plane], job, level, large_place(wave, features[plane], first + plane),
                        env_of(job.rows[0]), env_of(job.rows[size - 1]), {0, 1});
    }
    __syncthreads();
    if (!large)
      read_codes(job, features, n, 0, size, {0, 1}, ordered ? planes : nullptr,
                 level.gathered + job.node.first_quad * rule.max_features + first);
    __syncthreads();
    for (int plane = warp_in_block(); plane < n; plane += WARPS) {
      const f64 own = ordered ? lowest_impurity(job, planes[plane], features[plane]) : -ANY;
      if (lane_index() == 0) lowest[plane] = own;
    }
    __syncthreads();
    for (u32 left = (1u << n) - 1; left;) {
      int next = __ffs(left) - 1;
#pragma unroll 1
      for (int plane = next + 1; plane < n; plane++)
        if (left >> plane & 1 && lowest[plane] < lowest[next]) next = plane;
      if (lowest[next] > list.limit) break;
      left ^= 1u << next;
      const int rank = first + next, place = large ? large_place(wave, features[next], rank) : rank;
      search_feature({job, level, planes, run_ends, place}, rank, features[next], list, n_listed);
    }
  }
}

// A block owns a tile of a large node's entries and `width` of its features, at most PLANES. It
// counts one cell's entries at a time, and then a thread adds one code's sums to the cell.
BUSY_KERNEL count_large(Table table, Rule rule, Wave wave, Level level, i32 width) {
  __shared__ Plane planes[PLANES];
  const int n_groups = (rule.max_features - 1) / width + 1;
  const int tile = blockIdx.x / n_groups, first_rank = blockIdx.x % n_groups * width;
  const u64 large_and_tiles = level.counters->large_and_tiles;
  if (tile >= (int)(u32)large_and_tiles) return;
  const LargeNode* nodes = level.large_nodes;
  const LargeNode large =
      nodes[first_where(0, (int)(large_and_tiles >> 32), [&](int i) { return nodes[i].first_tile > tile; }) - 1];
  const Job job(table, rule, wave, level, large.node, level.nodes[large.node]);
  const i32* features = level.features + (i64)large.node * rule.max_features + first_rank;
  const int n_planes = smaller(width, job.node.n_drawn - first_rank), code = threadIdx.x;
  if (n_planes <= 0) return;

  const int start = (tile - large.first_tile) * level.large.tile;
  const int stop = start + smaller(level.large.tile, job.node.size - start);
  for (int begin = start, end; begin < stop; begin = end) {
    const u64 entry = job.rows[begin];
    const int k = MANY_CLASSES ? class_of(entry) : 0;
    end = MANY_CLASSES   ? first_where(begin, stop, [&](int i) { return (job.rows[i] ^ entry) >> CLASS_SHIFT != 0; })
          : job.by_env() ? job.env_end(begin, stop, env_of(entry) + 1)
                         : stop;
    for (int plane = 0; plane < n_planes; plane++) planes[plane].fill({}, 0);  // what this thread last read
    __syncthreads();
    read_codes(job, features, n_planes, begin, end, {k, k + 1}, planes, nullptr);
    if (job.needs_squares()) {
      i64 squares = 0;
      for (i64 i = (i64)begin + code; i < end; i += THREADS) squares += job.square(job.rows[i]);
      planes[0].add_squares(squares);
    }
    __syncthreads();
    for (int plane = 0; plane < n_planes; plane++) {
      i64* out = large_cell(job, level, large_place(wave, features[plane], first_rank + plane), env_of(entry), k);
      const Sums sums = planes[plane].get(code);
      add_to(out + code, sums.a);
      add_to(out + N_CODES + code, sums.b);
      add_to(out + 2 * N_CODES + code, sums.n);
      if (code == 0) add_to(out + LARGE_SQUARES, planes[0].get_squares());
    }
  }
}

// A block owns one feature of a remainder, which takes `n_words` in `large_sums`. `parents` is the
// last level's `large_sums`.
KERNEL subtract_siblings(Rule rule, Level level, const i64* parents, i64 n_words) {
  const int listed = blockIdx.x / rule.max_features, place = blockIdx.x % rule.max_features;
  if (listed >= (i64)level.counters->remainders) return;
  const Remainder remainder = level.remainders[listed];
  auto first_word = [&](i64 large) { return (large * rule.max_features + place) * n_words; };
  const i64* parent = parents + first_word(remainder.parent_large);
  const i64* sibling = level.large_sums + first_word(level.nodes[remainder.node ^ 1].large);
  i64* own = level.large_sums + first_word(level.first_remainder + listed);
#pragma unroll 4
  for (i64 i = threadIdx.x; i < n_words; i += THREADS) own[i] = __ldg(parent + i) - __ldg(sibling + i);
}
