"""The classic model: interest points, a clustered codebook and its stored occurrences."""
