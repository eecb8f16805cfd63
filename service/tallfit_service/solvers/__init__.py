"""Solvers. They take arrays and know nothing of rows, files or clusters."""
