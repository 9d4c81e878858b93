// The total order of candidates, which is why it does not matter who compares them, or when.
#pragma once
#include "records.cuh"

INLINE Candidate no_candidate() { return {infinity(), infinity()}; }

INLINE bool beats(const Candidate& a, const Candidate& b) {
  return a.score < b.score ||
         (a.score == b.score && (a.pooled < b.pooled || (a.pooled == b.pooled && a.order < b.order)));
}

// A warp offers a candidate from each lane. Only lane 0 touches `best`. Returns the best score.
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
  winner.disagreement = __shfl_sync(ALL_LANES, own.disagreement, lane);
  winner.choice = __shfl_sync(ALL_LANES, own.choice, lane);
  if (lane_index() == 0) *best = winner;
  return winner.score;
}
