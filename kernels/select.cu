// Choose each node's split for each penalty, and fork the node where they differ.
#include "records.cuh"

// The rank of the feature with the best candidate. The one drawn first wins a tie.
INLINE int best_rank(const Candidate* candidates, int n) {
  int best = 0;
  for (int rank = 1; rank < n; rank++) {
    const Candidate &a = candidates[rank], &b = candidates[best];
    if (a.score < b.score || (a.score == b.score && a.pooled < b.pooled)) best = rank;
  }
  return best;
}

// Calls `visit(rank, candidate, first, stop)` for each run of penalties that agree on a split.
template <class Visit>
INLINE void for_each_run(const Node& node, const Candidate* candidates, int n, Visit visit) {
  int first = node.first_penalty, rank = best_rank(candidates, n);
  Candidate chosen = candidates[rank];
  for (int p = first + 1; p < node.stop_penalty; p++) {
    candidates += n;
    const int next_rank = best_rank(candidates, n);
    const Candidate next = candidates[next_rank];
    if (next_rank == rank && next.bin == chosen.bin && next.missing == chosen.missing) continue;
    visit(rank, chosen, first, p);
    first = p, rank = next_rank, chosen = next;
  }
  if (chosen.pooled < infinity()) visit(rank, chosen, first, node.stop_penalty);
}

// A thread owns a node. `splits` and `cuts` have room for one per slot, and `first_split` is the
// number of splits on earlier levels. Where they land varies from run to run; the host renumbers.
KERNEL select_splits(Rule rule, Wave wave, Level level, i32 first_split, Split* splits, Cut* cuts) {
  const i64 index = thread_in_grid();
  if (index >= level.n_nodes || !level.nodes[index].open) return;
  const Node node = level.nodes[index];
  const Candidate* candidates = level.candidates + node.slot * rule.max_features;
  u64 n_runs = 0;
  for_each_run(node, candidates, rule.max_features, [&](int, const Candidate&, int, int) { n_runs++; });
  if (!n_runs) return;

  const u64 n_tiles = (node.size - 1) / wave.cut_tile + 1;
  const u64 before = atomicAdd(&level.counters->cuts_and_tiles, n_runs * ((1ULL << 32) + n_tiles));
  i32 at = (i32)(before >> 32), tile = (i32)(u32)before;
  i64 to = (i64)atomicAdd(&level.counters->entries, n_runs * node.size);
  const i64 slot = (i64)atomicAdd(&level.counters->slots, 2ULL * (node.stop_penalty - node.first_penalty));
  if (wave.large_envs && node.size >= wave.large_rows) {
    const u64 n_large = smaller(node.size / wave.large_rows, 2);
    const u64 large_tiles = node.size / wave.large_tile + n_large;
    atomicAdd(&level.counters->next_large_and_tiles, n_runs * ((n_large << 32) + large_tiles));
  }
  level.first[index] = first_split + at;
  for_each_run(node, candidates, rule.max_features, [&](int rank, const Candidate& best, int first, int stop) {
    const int feature = level.features[index * rule.max_features + rank];
    splits[at] = {best.base, best.loss, feature, best.bin, best.missing, stop};
    cuts[at++] = {node.begin, to, slot + 2 * (first - node.first_penalty), node.key, node.weight,
                  node.size, node.tree, first, stop, tile, feature, best.bin, best.missing};
    to += node.size;
    tile += (i32)n_tiles;
  });
}
