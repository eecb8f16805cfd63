"""The tallfit service: fits regressions on a Dask cluster, stores them and answers for them."""
