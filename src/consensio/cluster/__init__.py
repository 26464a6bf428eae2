"""Distributed runs on Dask: workers read, encode, hold the blocks and write."""
