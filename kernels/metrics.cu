// The default metrics of some forests at once, in the order of operations that `Sample` in protocol.py
// lays down. The twin of gpuirf/_backends/host/score.py. Rows are sorted by environment, and each
// environment is cut into runs.
#include "records.cuh"

constexpr int AUC = 0;
constexpr int ACCURACY = 1;
constexpr int MSE = 2;
constexpr int SUM_RUN = 256;
constexpr f64 WEIGHT_UNIT = 0x1p-61;

INLINE int env_with(const i64* starts, int n_envs, i64 at) {
  return first_where(0, n_envs, [&](int e) { return starts[e + 1] > at; });
}

struct Run {
  i64 forest, begin, end;
  int env;
};

INLINE Run own_run(const Judging& j) {
  const i64 n_runs = j.run_start[j.n_envs], run = thread_in_grid() % n_runs;
  const int env = env_with(j.run_start, j.n_envs, run);
  const i64 begin = j.env_start[env] + (run - j.run_start[env]) * SUM_RUN;
  return {thread_in_grid() / n_runs, begin, smaller(begin + SUM_RUN, j.env_start[env + 1]), env};
}

// A thread owns a row for one forest, and writes its hit, its squared error or its share.
// `total` is [n_rows][n_wanted][n_outputs], of which these forests start at `first`.
KERNEL judge_rows(Judging j, const f64* total, const Wanted* wanted, i32 n_wanted, i32 n_outputs, i32 first) {
  const i64 row = thread_in_grid() / j.n_forests, forest = thread_in_grid() % j.n_forests;
  if (row >= j.n_rows) return;
  const f64* sums = total + (row * n_wanted + first + forest) * n_outputs;
  const f64 n_trees = (f64)wanted[first + forest].n_trees;
  f64 judged = sums[0] / n_trees;
  if (j.metric == MSE) judged = (judged - j.y[row]) * (judged - j.y[row]);
  if (j.metric == ACCURACY) {
    int best = 0;
    for (int k = 1; k < n_outputs; k++)
      if (sums[k] / n_trees > judged) best = k, judged = sums[k] / n_trees;
    judged = (f64)best == j.y[row];
  }
  j.judged[forest * j.n_rows + row] = (u64)__double_as_longlong(judged);
}

// For AUC. `rank` sorts each forest's rows by share. A thread owns a place in that order, and writes
// a key that sorts it by forest and environment first.
KERNEL group_ranks(Judging j) {
  const i64 forest = thread_in_grid() / j.n_rows, place = thread_in_grid() % j.n_rows;
  if (forest >= j.n_forests) return;
  const int env = env_with(j.env_start, j.n_envs, j.rank[thread_in_grid()]);
  j.ordered[thread_in_grid()] = (u64)(forest * j.n_envs + env) << 32 | (u64)place;
}

// For AUC, once those keys are sorted. A thread owns a run for one forest. It turns the keys into
// shares, and sums the negatives' weight through each place and in all the run.
KERNEL weigh_negatives(Judging j) {
  const Run run = own_run(j);
  if (run.forest >= j.n_forests) return;
  const i64 start = run.forest * j.n_rows;
  i64 through = 0;
  for (i64 i = start + run.begin; i < start + run.end; i++) {
    const i64 row = j.rank[start + (u32)j.ordered[i]];
    j.ordered[i] = j.judged[start + row];
    j.through[i] = through += j.y[row] == 0.0 ? j.weight[row] : 0;
  }
  j.run_weight[thread_in_grid()] = through;
}

// For AUC. A thread owns an environment for one forest, and turns its runs' weights into those before.
KERNEL scan_runs(Judging j) {
  const i64 forest = thread_in_grid() / j.n_envs, env = thread_in_grid() % j.n_envs;
  if (forest >= j.n_forests) return;
  i64* weights = j.run_weight + forest * j.run_start[j.n_envs];
  for (i64 run = j.run_start[env], before = 0; run < j.run_start[env + 1]; run++) {
    const i64 own = weights[run];
    weights[run] = before;
    before += own;
  }
}

// The weight of the environment's negatives below a share, and half of that tied with it.
INLINE f64 outranked(const Judging& j, const Run& run, u64 share) {
  const i64 start = run.forest * j.n_rows + j.env_start[run.env];
  const i64* run_weight = j.run_weight + run.forest * j.run_start[j.n_envs] + j.run_start[run.env];
  const int n = (int)(j.env_start[run.env + 1] - j.env_start[run.env]);
  auto before = [&](int i) { return i ? run_weight[(i - 1) / SUM_RUN] + j.through[start + i - 1] : 0; };
  const int first = first_where(0, n, [&](int i) { return j.ordered[start + i] >= share; });
  const bool alone = first + 1 == n || j.ordered[start + first + 1] > share;
  const int stop = alone ? first + 1 : first_where(first, n, [&](int i) { return j.ordered[start + i] > share; });
  return 0.5 * (f64)(before(first) + before(stop));
}

// A thread owns a run for one forest. `sums` is [n_forests][runs].
KERNEL sum_runs(Judging j, f64* sums) {
  const Run run = own_run(j);
  if (run.forest >= j.n_forests) return;
  f64 sum = 0.0;
  for (i64 row = run.begin; row < run.end; row++) {
    if (j.metric == AUC && j.y[row] == 0.0) continue;
    const u64 judged = j.judged[run.forest * j.n_rows + row];
    const f64 value = j.metric == AUC ? outranked(j, run, judged) : __longlong_as_double((i64)judged);
    sum += (f64)j.weight[row] * WEIGHT_UNIT * value;
  }
  sums[thread_in_grid()] = sum;
}

// A thread owns an environment for one forest. `totals` is [n_forests][n_envs].
KERNEL sum_environments(Judging j, const f64* sums, f64* totals) {
  const i64 forest = thread_in_grid() / j.n_envs, env = thread_in_grid() % j.n_envs;
  if (forest >= j.n_forests) return;
  f64 total = 0.0;
  for (i64 run = j.run_start[env]; run < j.run_start[env + 1]; run++) total += sums[forest * j.run_start[j.n_envs] + run];
  totals[thread_in_grid()] = total;
}
