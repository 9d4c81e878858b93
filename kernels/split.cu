// Find the best split of each drawn feature of each open node, for each of the node's penalties.
// Compiled once for each variant in sums.cuh. Nodes take one of three paths, by size:
//     tiny    score_tiny: no histogram; each row's own value is a threshold
//     middle  score_blocks: counts a few environments at a time into shared memory, and scores them
//     large   count_large spreads the counting over many blocks, then score_blocks reads its sums
#include "histogram.cuh"
#include "score.cuh"

// The candidates of one feature: N thresholds, each with missing values left and right.
template <int N> struct Shortlist {
  f64 pooled[2][N], base[2][N], loss[2][N];
  u8 code[N], bin[N];
  bool has_missing;

  // Every thread of the source scores its threshold `code`, and lists it at `at`.
  template <class Source> INLINE void fill(const Job& job, Source& source, int at, int own_code) {
    pooled[MISSING_LEFT][at] = infinity();
    code[at] = (u8)own_code;
#pragma unroll 1
    for (int side = MISSING_RIGHT; side >= MISSING_LEFT; side--) {
      const Scored scored = score(job, source, side == MISSING_LEFT);
      pooled[side][at] = own_code == MISSING_CODE ? infinity() : scored.pooled;
      base[side][at] = scored.base;
      loss[side][at] = scored.loss;
      bin[at] = (u8)(scored.takes_all_values ? ALL_VALUES : own_code);
      if (at == 0) has_missing = scored.has_missing;
      if (!scored.has_missing) break;
    }
  }

  // One warp finds the best for one penalty. Ties go to the lower G, then the lower bin, then
  // missing-left.
  INLINE void choose(f64 penalty, Candidate* out) const {
    f64 best_score = infinity(), best_pooled = infinity();
    int best_order = 0;  // code, side and place in the list, a byte each
    auto offer = [&](f64 score, f64 g, int order) {
      if (score < best_score ||
          (score == best_score && (g < best_pooled || (g == best_pooled && order < best_order))))
        best_score = score, best_pooled = g, best_order = order;
    };
    for (int side = 0; side < 2; side++)
      for (int at = lane_index(); at < N; at += 32)
        if (pooled[side][at] < infinity())
          offer(base[side][at] + penalty * loss[side][at], pooled[side][at], code[at] << 16 | side << 8 | at);
    for (int step = 16; step; step /= 2) {
      const f64 score = __shfl_xor_sync(ALL_LANES, best_score, step);
      const f64 g = __shfl_xor_sync(ALL_LANES, best_pooled, step);
      offer(score, g, __shfl_xor_sync(ALL_LANES, best_order, step));
    }
    if (lane_index()) return;
    const int side = best_order >> 8 & 1, at = best_order & 255;
    Candidate best = {best_score, best_pooled};
    if (best_pooled < infinity())
      best = {best_score, best_pooled, base[side][at], loss[side][at], bin[at], has_missing ? side : MISSING_UNSEEN};
    *out = best;
  }
};

INLINE Candidate* candidate(const Job& job, const Level& level, int penalty, int rank) {
  return level.candidates + (job.node.slot + penalty - job.node.first_penalty) * job.rule.max_features + rank;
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

// A warp owns one feature of one tiny node, and a lane one of its at most 32 rows.
KERNEL score_tiny(Table table, Rule rule, Wave wave, Level level) {
  __shared__ TinyRows all_rows[WARPS];
  __shared__ Shortlist<32> shortlists[WARPS];
  const i64 item = warp_in_grid() / rule.max_features;
  if (item >= (i64)level.counters->tiny_nodes) return;
  const i64 index = level.tiny_nodes[item];
  const int rank = (int)(warp_in_grid() % rule.max_features), lane = lane_index();
  const Job job(table, rule, wave, level, index);
  TinyRows& rows = all_rows[warp_in_block()];
  int code = MISSING_CODE;
  if (lane < job.node.size) {
    const u64 entry = rows.entry[lane] = job.rows[lane];
    rows.amounts[lane] = job.amounts(entry);
    code = rows.code[lane] = (u8)code_of(table, entry, level.features[index * rule.max_features + rank]);
  }
  __syncwarp();
  TinySource source = {job, rows, code};
  Shortlist<32>& shortlist = shortlists[warp_in_block()];
  shortlist.fill(job, source, lane, code);
  __syncwarp();  // the shuffles in `choose` do not order memory
  for (int p = job.node.first_penalty; p < job.node.stop_penalty; p++)
    shortlist.choose(wave.penalties[p], candidate(job, level, p, rank));
}

struct BlockSource {
  static constexpr int WINDOW = PLANES;
  const Job& job;
  Histogram& histogram;
  int feature;
  const i64* stored;  // a large node's sums for this feature, or null

  INLINE void load(int begin, int end, int first_env, Pair pair) {
    const bool pooled = first_env == POOLED;
    const int n_planes = pooled ? 1 : env_of(job.rows[end - 1]) - first_env + 1;
    __syncthreads();
    histogram.reset(n_planes, stored ? stored + (pooled ? 0 : (i64)first_env * LARGE_WORDS) : nullptr);
    __syncthreads();
#pragma unroll 4
    for (i64 i = (i64)begin + threadIdx.x; i < (stored ? 0 : end); i += THREADS) {
      const u64 entry = job.rows[i];
      if (!in_pair(entry, pair)) continue;
      const int plane = pooled ? 0 : env_of(entry) - first_env;
      histogram.add(plane, code_of(job.table, entry, feature), placed(job.amounts(entry), entry, pair));
      if (job.needs_squares()) histogram.add_squares(plane, sum_of(job.table, entry, SQUARE));
    }
    __syncthreads();
    if (warp_in_block() < n_planes) histogram.scan(warp_in_block());
    __syncthreads();
  }

  INLINE Counts read(int plane) const {
    const Sums total = histogram.get(plane, MISSING_CODE), values = histogram.get(plane, ALL_VALUES);
    const Sums below = histogram.get(plane, smaller((int)threadIdx.x, ALL_VALUES));
    return {below, total - values, total, job.needs_squares() ? histogram.get_squares(plane) : 0};
  }
};

// A block owns one feature of one node, and a thread one of its 256 codes. At the end a warp owns
// every eighth penalty.
KERNEL score_blocks(Table table, Rule rule, Wave wave, Level level) {
  __shared__ Histogram histogram;
  __shared__ Shortlist<N_CODES> shortlist;
  const i64 item = blockIdx.x / rule.max_features;
  if (item >= (i64)level.counters->block_nodes) return;
  const i64 index = level.block_nodes[item];
  const int rank = blockIdx.x % rule.max_features;
  const Job job(table, rule, wave, level, index);
  BlockSource source = {job, histogram, level.features[index * rule.max_features + rank],
                        job.node.large < 0 ? nullptr : large_sums(job, level, rank, 0)};
  shortlist.fill(job, source, threadIdx.x, threadIdx.x);
  __syncthreads();
  for (int p = job.node.first_penalty + warp_in_block(); p < job.node.stop_penalty; p += WARPS)
    shortlist.choose(wave.penalties[p], candidate(job, level, p, rank));
}

// A block owns a tile of a large node's entries and `per_block` of its features, at most PLANES.
// A thread owns every 256th entry while counting, then one code while adding to `large_sums`.
KERNEL count_large(Table table, Rule rule, Wave wave, Level level, i32 per_block) {
  __shared__ Histogram histogram;
  const int n_groups = (rule.max_features - 1) / per_block + 1;
  const int tile = blockIdx.x / n_groups, first_rank = blockIdx.x % n_groups * per_block;
  const u64 large_and_tiles = level.counters->large_and_tiles;
  if (tile >= (int)(u32)large_and_tiles) return;
  const LargeNode* nodes = level.large_nodes;
  const LargeNode large =
      nodes[first_where(0, (int)(large_and_tiles >> 32), [&](int i) { return nodes[i].first_tile > tile; }) - 1];
  const Job job(table, rule, wave, level, large.node);
  const int n_planes = smaller(per_block, rule.max_features - first_rank), code = threadIdx.x;
  int features[PLANES];
#pragma unroll
  for (int plane = 0; plane < PLANES; plane++)
    features[plane] = level.features[(i64)large.node * rule.max_features + first_rank + smaller(plane, n_planes - 1)];

  const int start = (tile - large.first_tile) * wave.large_tile;
  const int stop = start + smaller(wave.large_tile, job.node.size - start);
  for (int begin = start, end; begin < stop; begin = end) {
    const int env = job.by_env() ? env_of(job.rows[begin]) : 0;
    end = job.by_env() ? job.env_end(begin, stop, env + 1) : stop;
    histogram.reset(n_planes, nullptr);  // each thread clears only what it last read
    __syncthreads();
    for (i64 i = (i64)begin + threadIdx.x; i < end; i += THREADS) {
      const u64 entry = job.rows[i];
      const Sums sums = placed(job.amounts(entry), entry, {0, 1});
      int codes[PLANES];  // all the loads go out before the first is needed
#pragma unroll
      for (int plane = 0; plane < PLANES; plane++) codes[plane] = code_of(table, entry, features[plane]);
#pragma unroll
      for (int plane = 0; plane < PLANES; plane++)
        if (plane < n_planes) histogram.add(plane, codes[plane], sums);
      if (job.needs_squares()) histogram.add_squares(0, sum_of(table, entry, SQUARE));
    }
    __syncthreads();
    for (int plane = 0; plane < n_planes; plane++) {
      i64* out = large_sums(job, level, first_rank + plane, env);
      const Sums sums = histogram.get(plane, code);
      add_to(out + code, sums.a);
      add_to(out + N_CODES + code, sums.b);
      add_to(out + 2 * N_CODES + code, sums.n);
      if (code == 0) add_to(out + LARGE_SQUARES, histogram.get_squares(0));
    }
  }
}
