"""Readers for the public data sets, and the writer of the benchmark layout."""
