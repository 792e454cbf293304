"""Building blocks that depend on no other package: the class registry, the solver, Numba and files."""
