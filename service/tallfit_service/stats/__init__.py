"""Mergeable statistics of encoded rows, and their kernels. Arrays in, arrays out."""
