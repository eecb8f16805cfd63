"""Runs passes over the rows on a Dask cluster. The only package that imports Dask."""
