"""A short driver for each kind of method: which passes to make, then which solver to call."""
