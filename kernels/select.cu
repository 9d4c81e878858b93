// Fork each node where its penalties' best splits differ.
#include "candidates.cuh"

// Calls `visit(candidate, first, stop)` for each run of penalties that agree on a split.
template <class Visit> INLINE void for_each_run(const Node& node, const Candidate* best, Visit visit) {
  if (best[0].pooled == infinity()) return;  // what is allowed does not depend on the penalty
  const int n = node.stop_penalty - node.first_penalty;
  for (int first = 0, p = 1; p <= n; p++) {
    if (p < n && best[p].order == best[first].order) continue;
    visit(best[first], node.first_penalty + first, node.first_penalty + p);
    first = p;
  }
}

// A warp leaves the best of all a node's slices in the first, for each penalty.
INLINE void merge_slices(const Level& level, const Node& node) {
  for (i64 slot = node.slot; slot < node.slot + node.stop_penalty - node.first_penalty; slot++) {
    Candidate own = no_candidate();
    for (int slice = 1 + lane_index(); slice < level.n_slices; slice += 32) {
      const Candidate next = level.candidates[slice * level.n_slots + slot];
      if (beats(next, own)) own = next;
    }
    offer(own, level.candidates + slot);
  }
}

// A thread owns a node, or a warp does if nodes have several slices. `splits` and `cuts` have room for
// one per slot, and `first_split` is the room for splits on earlier levels. Where they land varies
// from run to run; the host renumbers. `next` is the next level's.
KERNEL select_splits(Rule rule, Wave wave, Level level, Large next, i32 first_split, Split* splits, Cut* cuts) {
  const bool sliced = level.n_slices > 1;
  const i64 index = sliced ? warp_in_grid() : thread_in_grid();
  if (index >= level.n_nodes || !level.nodes[index].open) return;
  const Node node = level.nodes[index];
  if (sliced && node.size > wave.tiny_rows) merge_slices(level, node);
  if (sliced && lane_index()) return;
  const Candidate* candidates = level.candidates + node.slot;
  u64 n_runs = 0;
  for_each_run(node, candidates, [&](const Candidate&, int, int) { n_runs++; });
  if (!n_runs) return;

  const u64 n_tiles = (node.size - 1) / wave.cut_tile + 1;
  const u64 before = atomicAdd(&level.counters->cuts_and_tiles, n_runs * ((1ULL << 32) + n_tiles));
  i32 at = (i32)(before >> 32), tile = (i32)(u32)before;
  i64 to = (i64)atomicAdd(&level.counters->entries, n_runs * node.size);
  const i64 slot = (i64)atomicAdd(&level.counters->slots, 2ULL * (node.stop_penalty - node.first_penalty));
  if (node.size >= next.rows) {
    const u64 n_large = smaller(node.size / next.rows, 2);
    const u64 large_tiles = node.size / next.tile + n_large;
    atomicAdd(&level.counters->next_large_and_tiles, n_runs * ((n_large << 32) + large_tiles));
  }
  level.first[index] = first_split + at;
  for_each_run(node, candidates, [&](const Candidate& best, int first, int stop) {
    const int rank = best.order >> RANK_SHIFT, bin = best.choice >> 8, missing = best.choice & 255;
    const int feature = level.features[index * rule.max_features + rank];
    const i64 first_word = node.first_quad < 0 ? -1 : node.first_quad * rule.max_features + rank;
    // Children that have lost every penalty above 0 may no longer keep the environments apart.
    const bool same_cells = wave.penalties[stop - 1] > 0.0 || stop == node.stop_penalty;
    const int large = wave.places && same_cells ? node.large : -1;
    splits[at] = {best.base, best.disagreement, feature, bin, ALL_VALUES, missing, stop};  // parting finds `next_bin`
    cuts[at++] = {node.begin, to, slot + 2 * (first - node.first_penalty), first_word, node.key, node.weight,
                  node.lower, node.upper, node.size, node.tree, first, stop, tile, feature, bin, missing, large};
    to += node.size;
    tile += (i32)n_tiles;
  });
}
