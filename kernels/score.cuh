// One thread scores one threshold, by going through a node's environments in order.
//
// It gets its counts from a Source, of which there are two (see split.cu). A Source has
//     WINDOW                            how many environments it can load at once
//     load(begin, end, first_env, pair) counts those rows; all its threads call it together
//     read(plane)                       this thread's Counts for the environment first_env + plane
#pragma once
#include "criteria.cuh"
#include "sums.cuh"

// The two children of one candidate, over any rows: pooled, or of one environment.
struct Children {
  f64 wl = 0.0, pl = 0.0, wr = 0.0, pr = 0.0, pairs = 0.0;
  f64 sl = 0.0, sr = 0.0, s = 0.0;
  i32 rows_here = 0, rows_below = 0, rows_missing = 0, rows_left = 0, rows = 0;

  INLINE void add_class(f64 left, f64 total) {
    pairs += total * (wl + wr);
    pl += left * wl;
    pr += (total - left) * wr;
    wl += left;
    wr += total - left;
  }

  // Takes the next pair of classes or, once, the sums of a regression.
  INLINE void add(const Counts& counts, bool missing_left) {
    const Sums left = missing_left ? counts.below + counts.missing : counts.below;
    rows_here += counts.rows_here;
    rows_below += counts.below.rows();
    rows_missing += counts.missing.rows();
    rows_left += left.rows();
    rows += counts.total.rows();
    if (REGRESSION) {
      const Sums right = counts.total - left;
      wl = (f64)left.a, wr = (f64)right.a;
      sl = (f64)left.b, sr = (f64)right.b, s = (f64)counts.total.b;
    } else {
      add_class((f64)left.a, (f64)counts.total.a);
      add_class((f64)left.b, (f64)counts.total.b);
      sl = (f64)left.b, sr = (f64)(counts.total.b - left.b);  // of two classes, for their shares
    }
  }

  INLINE i32 fewest_rows() const { return smaller(rows_left, rows - rows_left); }

  // G, given the impurity before the split.
  INLINE f64 impurity(f64 before) const {
    return REGRESSION ? before - variance_gain(sl, wl, sr, wr) : gini(pl, wl, pr, wr);
  }

  INLINE bool takes_all_values() const { return rows_below + rows_missing == rows; }

  // The G of children over all of a node's rows, or +inf if they are not allowed. Of thresholds that
  // part the rows alike, only the one at an occupied code is.
  INLINE f64 allowed_impurity(const Job& job, int feature) const {
    if (!rows_here || fewest_rows() < job.rule.min_samples_leaf || smaller(wl, wr) < job.min_weight_leaf())
      return infinity();
    const int direction = LEAN || MANY_CLASSES || !job.wave.monotonic ? 0 : job.wave.monotonic[feature];
    if (direction && !takes_all_values() && !in_order(direction, sl / wl, sr / wr, job.node.lower, job.node.upper))
      return infinity();
    return impurity(job.node.impurity);
  }
};

// What is asked of a candidate inside each environment, apart from the disagreement.
struct Inside {
  f64 base = 0.0, decrease = 0.0;
  int n_envs = 0;
  bool enough_rows = true;

  INLINE void add(const Job& job, int env, const Children& children, i64 squares) {
    enough_rows &= children.fewest_rows() >= job.rule.min_samples_env;
    n_envs++;
    if (!job.needs_env_impurity()) return;
    const f64 weight = children.wl + children.wr;
    const f64 before = REGRESSION ? variance(weight, children.s, (f64)squares, job.table.square_unit)
                                  : gini(children.pairs, weight, 0.0, 0.0);
    const f64 after = children.impurity(before);
    f64 own = 0.0;
    if (job.needs_decrease()) {
      const f64 root = (f64)job.wave.root_weight[(i64)job.node.tree * job.table.n_envs + env];
      own = weight / root * (before - after);
    }
    const bool worst = job.wave.base == WORST;
    base = worst ? larger(base, after) : base + after;
    decrease = !worst ? decrease + own : n_envs == 1 ? own : smaller(decrease, own);
  }

  INLINE f64 combined(const Job& job, f64 total) const {
    return job.wave.base == WORST ? total : total / n_envs;
  }

  INLINE bool allowed(const Job& job) const {
    return enough_rows && (!job.needs_decrease() || combined(job, decrease) >= job.rule.min_decrease);
  }
};

constexpr int CLASS_RULE = REGRESSION ? BASE_ONLY : RULE, TARGET_RULE = REGRESSION ? RULE : BASE_ONLY;

// In a pair of classes, `a` is the reference.
INLINE Accumulator add_disagreement(const Job& job, Accumulator acc, const Counts& counts, bool missing_left) {
  const Sums left = missing_left ? counts.below + counts.missing : counts.below, total = counts.total;
  if (REGRESSION) {
    const f64 sl = (f64)left.b, wl = (f64)left.a;
    const f64 sr = (f64)(total.b - left.b), wr = (f64)(total.a - left.a);
    return target_add<TARGET_RULE>(acc, sl, wl, sr, wr);
  }
  if (MANY_CLASSES && (!total.a || !total.b)) return acc;
  const f64 l1 = (f64)left.b, n1 = (f64)total.b, l0 = (f64)left.a, n0 = (f64)total.a;
  return class_add<CLASS_RULE>(acc, l1, n1, l0, n0, job.table.one);
}

INLINE Accumulator add_pair(const Job& job, Accumulator pairs, Accumulator acc, f64 share) {
  return class_pair<CLASS_RULE>(pairs, acc, share, job.rule.noise * job.table.one);
}

// For classes, `acc` has gathered their pairs.
INLINE f64 finish_disagreement(const Job& job, Accumulator acc, f64 pooled) {
  const f64 impurity = job.node.impurity, weight = job.node.weight, gain = impurity - pooled;
  const f64 noise = job.rule.noise * job.table.one;
  return REGRESSION ? target_disagreement<TARGET_RULE>(acc, impurity, weight, gain, noise)
                    : class_disagreement<CLASS_RULE>(acc, gain, noise);
}

// Calls `visit(env, counts)` for each environment that has rows of the pair in the node. A thread
// that is not `scoring` only helps to count.
template <class Source, class Visit>
INLINE void for_each_env(const Job& job, Source& source, Pair pair, bool scoring, Visit visit) {
  for (int begin = 0, end; begin < job.node.size; begin = end) {
    const int first_env = env_of(job.rows[begin]);
    end = job.env_end(begin, job.node.size, first_env + Source::WINDOW);
    source.load(begin, end, first_env, pair);
#pragma unroll 1
    for (int env = first_env, last = env_of(job.rows[end - 1]); scoring && env <= last; env++) {
      const Counts counts = source.read(env - first_env);
      if (counts.total.rows()) visit(env, counts);
    }
  }
}

// The children over the rows `begin:end`, with the node's classes taken two at a time.
template <class Source>
INLINE Children pool(const Job& job, Source& source, int begin, int end, bool missing_left) {
  Children children;
  for (int k = 0; k < (MANY_CLASSES ? job.table.n_classes : 1); k += 2) {
    if (MANY_CLASSES && !job.totals[k] && (k + 1 == job.table.n_classes || !job.totals[k + 1])) continue;
    source.load(begin, end, POOLED, {k, k + 1});
    children.add(source.read(0), missing_left);
  }
  return children;
}

// The children over all the node's rows. Where one count by environment gives them, it is taken, as
// `score_across` needs that next.
template <class Source> INLINE Children pool_node(const Job& job, Source& source, bool missing_left) {
  if (MANY_CLASSES) return pool(job, source, 0, job.node.size, missing_left);
  const int first_env = env_of(job.rows[0]), n_envs = env_of(job.rows[job.node.size - 1]) - first_env + 1;
  const bool by_env = job.by_env() && n_envs <= Source::WINDOW;
  source.load(0, job.node.size, by_env ? first_env : POOLED, {0, 1});
  Counts all = {};
#pragma unroll 1
  for (int plane = 0; plane < (by_env ? n_envs : 1); plane++) {
    const Counts own = source.read(plane);
    all = {all.below + own.below, all.missing + own.missing, all.total + own.total, 0, all.rows_here + own.rows_here};
  }
  Children children;
  children.add(all, missing_left);
  return children;
}

// A candidate, ready for any penalty. `pooled` is +inf if it is not allowed.
struct Scored {
  f64 pooled, base, disagreement;
};

// Completes the candidate whose G is `pooled`. A thread with none passes +inf.
template <class Source> INLINE Scored score_across(const Job& job, Source& source, bool missing_left, f64 pooled) {
  if (!job.by_env()) return {pooled, pooled, 0.0};
  const bool scoring = pooled < infinity(), penalised = job.penalised();
  Inside inside;
  f64 disagreement = 0.0;
  if (MANY_CLASSES) {
    if (job.rule.min_samples_env || job.needs_env_impurity())
      for (int begin = 0, end; begin < job.node.size; begin = end) {
        const int env = env_of(job.rows[begin]);
        end = job.env_end(begin, job.node.size, env + 1);
        inside.add(job, env, pool(job, source, begin, end, missing_left), 0);
      }
    const int reference = job.node.reference;
    Accumulator pairs;
    for (int k = 0; penalised && k < job.table.n_classes; k++) {
      if (k == reference || !job.totals[k]) continue;
      Accumulator acc;
      for_each_env(job, source, {reference, k}, scoring,
                   [&](int, const Counts& counts) { acc = add_disagreement(job, acc, counts, missing_left); });
      const f64 share = (f64)job.totals[k] / (job.node.weight - (f64)job.totals[reference]);
      if (scoring) pairs = add_pair(job, pairs, acc, share);
    }
    if (scoring && penalised) disagreement = finish_disagreement(job, pairs, pooled);
  } else {
    Accumulator acc;
    for_each_env(job, source, {0, 1}, scoring, [&](int env, const Counts& counts) {
      Children children;
      children.add(counts, missing_left);
      inside.add(job, env, children, counts.squares);
      if (penalised) acc = add_disagreement(job, acc, counts, missing_left);
    });
    if (scoring && penalised)
      disagreement = finish_disagreement(job, REGRESSION ? acc : add_pair(job, {}, acc, 1.0), pooled);
  }
  if (!scoring || !inside.allowed(job)) return {infinity()};
  return {pooled, POOLED_BASE ? pooled : inside.combined(job, inside.base), disagreement};
}
