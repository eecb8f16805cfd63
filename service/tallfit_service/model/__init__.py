"""A fitted model: what is stored of it, and its predictions, intervals and tests."""
