"""`compare`: any models on the same held-out environments, a verdict, and a page to pass on."""
