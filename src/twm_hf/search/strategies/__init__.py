"""Frame selection strategies: the default one, the paper's, and published baselines."""
