"""Builds and searches on a Dask cluster."""
