"""From settings and rows to forests: the training set, the plan, growing together, out of bag."""
