// Find each open node's best split, for each of its penalties. Compiled once for each variant in
// sums.cuh. Nodes take one of three paths, by size:
//     tiny    score_tiny: no histogram; each row's own value is a threshold
//     middle  score_nodes: counts into shared memory, and scores
//     large   count_large spreads the counting over many blocks, then score_nodes reads its sums
//
// A penalised score is never below its G. So, as on the CPU, features are taken in the order of their
// lowest G, and only the thresholds whose G could still win are scored across the environments.
#include "histogram.cuh"
#include "score.cuh"

// A limit that lets in every G but the +inf of a split that is not allowed.
constexpr f64 ANY = 1e300;

INLINE Candidate no_candidate() { return {infinity(), infinity()}; }

INLINE Candidate make_candidate(Scored scored, f64 penalty, int rank, int code, int side, int bin, bool has_missing) {
  if (scored.pooled == infinity()) return no_candidate();
  return {scored.base + penalty * scored.loss, scored.pooled, scored.base, scored.loss,
          rank << RANK_SHIFT | code << 1 | side, bin << 8 | (has_missing ? side : MISSING_UNSEEN)};
}

INLINE bool beats(const Candidate& a, const Candidate& b) {
  return a.score < b.score ||
         (a.score == b.score && (a.pooled < b.pooled || (a.pooled == b.pooled && a.order < b.order)));
}

// A warp offers a candidate from each lane. Only lane 0 touches `best`. Returns the new limit on G.
INLINE f64 offer(Candidate own, Candidate* best) {
  if (lane_index() == 0 && !beats(own, *best)) own = *best;
  Candidate winner = own;
  for (int step = 16; step; step /= 2) {
    Candidate other = {__shfl_xor_sync(ALL_LANES, winner.score, step), __shfl_xor_sync(ALL_LANES, winner.pooled, step)};
    other.order = __shfl_xor_sync(ALL_LANES, winner.order, step);
    if (beats(other, winner)) winner = other;
  }
  const int lane = __ffs(__ballot_sync(ALL_LANES, !beats(winner, own))) - 1;
  winner.base = __shfl_sync(ALL_LANES, own.base, lane);
  winner.loss = __shfl_sync(ALL_LANES, own.loss, lane);
  winner.choice = __shfl_sync(ALL_LANES, own.choice, lane);
  if (lane_index() == 0) *best = winner;
  return POOLED_BASE ? smaller(winner.score, ANY) : ANY;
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
      if (job.needs_squares()) counts.squares += sum_of(job.table, rows.entry[i], SQUARE);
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
  for (int rank = 0; rank < rule.max_features; rank++) {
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
          limit = offer(make_candidate(scored, wave.penalties[p], rank, code, side, bin, has_missing),
                        best_for(job, level, p));
      }
      if (!has_missing) break;
    }
    __syncwarp();  // votes and shuffles do not order memory
  }
}

// The counts of one feature: from the codes that the first pass gathered, or a large node's sums.
struct BlockSource {
  static constexpr int WINDOW = PLANES;
  const Job& job;
  const Level& level;
  Plane* planes;
  int rank, code;
  int held = -1;  // what the planes hold, where one pair has every row

  INLINE void load(int begin, int end, int first_env, Pair pair) {
    const bool pooled = first_env == POOLED;
    if (!MANY_CLASSES && held == (pooled ? job.node.size : begin)) return;
    held = pooled ? job.node.size : begin;
    const int first = env_of(job.rows[begin]), last = env_of(job.rows[end - 1]);
    const int n_planes = pooled ? 1 : last - first + 1;
    const bool large = job.node.large >= 0;
    __syncthreads();
#pragma unroll 1
    for (int plane = 0; plane < n_planes; plane++) {
      if (large) fill_from_large(planes[plane], job, level, rank, first + plane, pooled ? last : first + plane, pair);
      else planes[plane].fill({}, 0);
    }
    __syncthreads();
    if (!large) count(begin, end, pooled ? 0 : first, pooled ? 0 : ~0, pair);
    __syncthreads();
    for (int plane = warp_in_block(); plane < n_planes; plane += WARPS) planes[plane].scan();
    __syncthreads();
  }

  // A thread owns every 256th entry. Its loads for four of them go out before the first is needed.
  INLINE void count(int begin, int end, int first_env, int env_mask, Pair pair) {
    const u32* words = level.gathered + job.node.first_quad * job.rule.max_features + rank;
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
        codes[k] = gathered_code(words, job.rule.max_features, i);
      }
#pragma unroll
      for (u32 k = 0; k < 4; k++) {
        if (first + k * THREADS >= (u32)end || !in_pair(entries[k], pair)) continue;
        const int plane = (env_of(entries[k]) & env_mask) - first_env;
        planes[plane].add(codes[k], placed(job.amounts(entries[k]), entries[k], pair));
        if (!job.needs_squares()) continue;
        if (plane != at) planes[at].add_squares(squares), squares = 0, at = plane;
        squares += sum_of(job.table, entries[k], SQUARE);
      }
    }
    planes[at].add_squares(squares);
  }

  INLINE Counts read(int plane) const { return planes[plane].read(job, code); }
};

// One warp scans a feature's pooled histogram, and finds its lowest G.
INLINE f64 lowest_impurity(const Job& job, Plane& plane, int feature) {
  plane.scan();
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
  f64 pooled[N_CODES], base[N_CODES], loss[N_CODES];
  u8 code[N_CODES], bin[N_CODES];
  u32 n_ever;  // listed so far, for all features
  f64 limit;
};

// The whole block offers one feature's thresholds to the node's penalties. A thread owns a code,
// then a place in the list. At the end a warp owns every eighth penalty.
INLINE void search_feature(BlockSource source, int feature, Shortlist& list, u32& n_before) {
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
      list.pooled[t] = scored.pooled, list.base[t] = scored.base, list.loss[t] = scored.loss;
    }
    __syncthreads();
    for (int p = job.node.first_penalty + warp_in_block(); n && p < job.node.stop_penalty; p += WARPS) {
      Candidate own = no_candidate();
      for (int at = lane_index(); at < n; at += 32) {
        const Candidate next = make_candidate({list.pooled[at], list.base[at], list.loss[at]}, job.wave.penalties[p],
                                              source.rank, list.code[at], side, list.bin[at], has_missing);
        if (beats(next, own)) own = next;
      }
      const f64 limit = offer(own, best_for(job, source.level, p));
      if (p == job.node.stop_penalty - 1 && lane_index() == 0) list.limit = limit;  // the harshest is the highest
    }
    __syncthreads();
    if (!has_missing) break;
  }
}

// A block owns a node, and takes its features `width` at a time, at most PLANES. One pass over the
// rows gathers their codes and counts their pooled histograms, from which a warp finds a feature's
// lowest G. Many classes do not fit one plane, so their features are taken in the order drawn.
BUSY_KERNEL score_nodes(Table table, Rule rule, Wave wave, Level level, i32 width) {
  __shared__ Plane planes[PLANES];
  __shared__ Shortlist list;
  __shared__ f64 lowest[PLANES];
  __shared__ Node node;  // here its fields take no registers, and no pointer to them does
  if (blockIdx.x >= level.counters->block_nodes) return;
  const int index = level.block_nodes[blockIdx.x];
  if (threadIdx.x == 0) node = level.nodes[index], list.n_ever = 0, list.limit = ANY;
  __syncthreads();
  const Job job(table, rule, wave, level, index, node);
  constexpr bool ordered = POOLED_BASE && !MANY_CLASSES;
  const bool large = job.node.large >= 0;
  for (int p = job.node.first_penalty + warp_in_block(); lane_index() == 0 && p < job.node.stop_penalty; p += WARPS)
    *best_for(job, level, p) = no_candidate();

  u32 n_listed = 0;
  for (int first = 0; first < rule.max_features; first += width) {
    const i32* features = level.features + (i64)index * rule.max_features + first;
    const int n = smaller(width, rule.max_features - first), size = job.node.size;
    for (int plane = 0; ordered && plane < n; plane++) {
      if (!large) planes[plane].fill({}, 0);
      else fill_from_large(planes[plane], job, level, first + plane, env_of(job.rows[0]), env_of(job.rows[size - 1]), {0, 1});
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
      search_feature({job, level, planes, first + next}, features[next], list, n_listed);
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
  const int n_planes = smaller(width, rule.max_features - first_rank), code = threadIdx.x;

  const int start = (tile - large.first_tile) * wave.large_tile;
  const int stop = start + smaller(wave.large_tile, job.node.size - start);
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
      for (i64 i = (i64)begin + code; i < end; i += THREADS) squares += sum_of(table, job.rows[i], SQUARE);
      planes[0].add_squares(squares);
    }
    __syncthreads();
    for (int plane = 0; plane < n_planes; plane++) {
      i64* out = large_cell(job, level, first_rank + plane, env_of(entry), k);
      const Sums sums = planes[plane].get(code);
      add_to(out + code, sums.a);
      add_to(out + N_CODES + code, sums.b);
      add_to(out + 2 * N_CODES + code, sums.n);
      if (code == 0) add_to(out + LARGE_SQUARES, planes[0].get_squares());
    }
  }
}
