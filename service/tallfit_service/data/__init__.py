"""Parquet datasets: which files, what they hold, and their rows in batches."""
