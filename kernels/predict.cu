// Walk rows down the trees. A thread owns a row, so a warp is always inside one tree.
#include "matrix.cuh"

constexpr int OUTPUTS_AT_ONCE = 8;

INLINE int find_leaf(const Matrix& X, i64 row, const Route* routes) {
  for (u32 node = 0;;) {
    const Route route = load_whole(routes + node);
    if (route.left == node) return (int)node;
    node = route.left + goes_right(X, row, route.column, route.threshold);
  }
}

// `mean` is [rows][n_outputs]. Trees are added in order, as on the CPU.
KERNEL predict(Matrix X, Trees trees, f64* mean) {
  const i64 row = thread_in_grid();
  if (row >= X.n_rows) return;
  for (int first = 0; first < trees.n_outputs; first += OUTPUTS_AT_ONCE) {
    f64 total[OUTPUTS_AT_ONCE] = {};
    for (int tree = 0; tree < trees.n_trees; tree++) {
      const i64 leaf = trees.start[tree] + find_leaf(X, row, trees.routes + trees.start[tree]);
#pragma unroll
      for (int k = 0; k < OUTPUTS_AT_ONCE; k++)
        if (first + k < trees.n_outputs) total[k] += trees.value[leaf * trees.n_outputs + first + k];
    }
#pragma unroll
    for (int k = 0; k < OUTPUTS_AT_ONCE; k++)
      if (first + k < trees.n_outputs) mean[row * trees.n_outputs + first + k] = total[k] / trees.n_trees;
  }
}

// `leaves` is [trees][rows].
KERNEL apply(Matrix X, Trees trees, i32* leaves) {
  const i64 row = thread_in_grid();
  if (row >= X.n_rows) return;
  for (int tree = 0; tree < trees.n_trees; tree++)
    leaves[tree * X.n_rows + row] = find_leaf(X, row, trees.routes + trees.start[tree]);
}
