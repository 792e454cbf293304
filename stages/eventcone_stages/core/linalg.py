"""Linear algebra for matrices so small that the LAPACK call overhead would exceed the arithmetic."""

import numpy as np

from eventcone_stages.core.jit import compiled


@compiled
def invert_matrix(matrix: np.ndarray) -> float:
    """Invert the symmetric positive definite (N, N) `matrix` in place, and return its determinant."""
    determinant = 1.0
    for k in range(len(matrix)):
        determinant *= matrix[k, k]
        inverse_pivot = 1.0 / matrix[k, k]
        matrix[k, k] = 1.0
        for j in range(len(matrix)):
            matrix[k, j] *= inverse_pivot
        for i in range(len(matrix)):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(len(matrix)):
                    matrix[i, j] -= factor * matrix[k, j]
    return determinant


@compiled
def add_equation(normal_matrix: np.ndarray, rhs: np.ndarray, row: np.ndarray, value: float, weight: float) -> None:
    """Add `row @ unknowns = value` with `weight` to the least-squares normal equations `normal_matrix` and `rhs`."""
    for i in range(len(row)):
        rhs[i] += weight * row[i] * value
        for j in range(len(row)):
            normal_matrix[i, j] += weight * row[i] * row[j]


@compiled
def solve_normal_equations(normal_matrix: np.ndarray, rhs: np.ndarray, unknowns: np.ndarray) -> None:
    """Solve `normal_matrix @ unknowns = rhs` into `unknowns`, and overwrite `normal_matrix` with their covariance."""
    invert_matrix(normal_matrix)
    for i in range(len(rhs)):
        unknowns[i] = 0.0
        for j in range(len(rhs)):
            unknowns[i] += normal_matrix[i, j] * rhs[j]
