import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmom.numerics import blocks, products, windows
from jaxmom.numerics.linalg import independent_columns, positive_part

pytestmark = pytest.mark.usefixtures("x64")


def weighted_sum_and_row_sums(block, weights, scale):
    return weights @ block, block.sum(1) * scale


class InPieces(blocks.Source):
    def __init__(self, X):
        self.X, self.shape, self.dtype = X, X.shape, X.dtype

    def rows(self, size):
        return iter(np.array_split(self.X, 3))

    def columns(self, size):
        raise NotImplementedError

    def head(self, count):
        return self.X[:count]


def at_offset(X, offset, order):
    """A copy of X that starts `offset` elements past a 64-byte boundary."""
    room = np.empty(X.size + 128, X.dtype)
    start = -room.ctypes.data % 64 // X.itemsize + offset
    copy = room[start : start + X.size].reshape(X.shape, order=order)
    copy[:] = X
    return copy


@pytest.mark.parametrize("shape", [(2111, 1001), (700_001, 3)])
@pytest.mark.parametrize("dtype", [np.float64, np.int8])
def test_every_kind_of_matrix_gives_the_same_sums(shape, dtype):
    rng = np.random.default_rng(0)
    X, weights = rng.integers(-5, 5, shape).astype(dtype), rng.integers(0, 9, shape[0]) * 1.0
    borrowed = [at_offset(X, offset, order) for offset in (0, 1, 7) for order in "CF"]
    for given in [jnp.asarray(X), InPieces(X), *borrowed]:
        matrix = blocks.as_matrix(given)
        total, rows = blocks.scan_rows(weighted_sum_and_row_sums, matrix, weights, 2.0, dtype=float)
        np.testing.assert_array_equal(total, weights @ X)
        np.testing.assert_array_equal(rows, 2.0 * X.sum(1))
        for positions in (np.arange(30), np.array([0, 2, 40, len(X) - 3, len(X) - 1])):
            np.testing.assert_array_equal(blocks.take_rows(matrix, positions), X[positions])


def test_a_large_numpy_array_is_not_copied():
    X = at_offset(np.zeros((2111, 1001)), 2, "C")
    window = blocks.as_matrix(X)
    assert isinstance(window, windows.Window)
    assert np.shares_memory(np.asarray(window.flat), X)


def test_tiled_products_equal_plain_ones():
    rng = np.random.default_rng(0)
    rows, lower = rng.standard_normal((601, 50)), np.tril(rng.standard_normal((601, 601)))
    np.testing.assert_allclose(jax.jit(products.gram)(rows), rows @ rows.T, atol=1e-11)
    norms = jax.jit(products.triangular_norms)(rows.T, lower)
    np.testing.assert_allclose(norms, ((lower @ rows) ** 2).sum(0))


def test_the_gpu_form_of_the_first_pass_gives_the_same_sums(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    block, column = np.split(np.random.default_rng(0).standard_normal((9, 7)), [6], axis=1)
    np.testing.assert_allclose(products.cross(jnp.asarray(block), column), column.T @ block)


def test_dependent_columns_are_found_in_order():
    X = np.random.default_rng(0).standard_normal((30, 40)) * np.logspace(-6, 6, 40)
    X[:, 3], X[:, 7] = 0, X[:, 1] * 1e3 - X[:, 2]
    covariance = X.T @ X
    kept = np.asarray(independent_columns(covariance, np.diag(covariance)))
    assert list(np.flatnonzero(~kept)) == [3, 7, *range(32, 40)]


def test_positive_part_has_a_derivative_at_repeated_eigenvalues():
    matrix, change = np.diag([2.0, 2.0, -1.0]), np.ones((3, 3))
    expected = (
        positive_part(matrix + 1e-6 * change) - positive_part(matrix - 1e-6 * change)
    ) / 2e-6
    np.testing.assert_allclose(jax.jvp(positive_part, (matrix,), (change,))[1], expected, atol=1e-6)
