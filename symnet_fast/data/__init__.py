"""Only the module paths that released pickles and examples name."""
