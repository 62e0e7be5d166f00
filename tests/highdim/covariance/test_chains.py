import itertools

import jax
import numpy as np
import pytest

from jaxmom import core
from jaxmom.highdim.covariance.chebyshev.chains import chain_kernels

pytestmark = pytest.mark.usefixtures("x64")


def brute_force(gram, left, right, order):
    tuples = np.array(list(itertools.permutations(range(len(gram)), order)))
    edges = gram[tuples[:, :-1], tuples[:, 1:]].prod(1)
    return (left[tuples[:, 0]] * edges * right[tuples[:, -1]]).mean()


def inputs(seed, n=8):
    rng = np.random.default_rng(seed)
    square = rng.normal(0.3, size=(n, n))
    return square + square.T, *rng.normal(0.5, size=(2, n))


@pytest.mark.parametrize("seed", range(3))
def test_every_order_equals_brute_force(seed):
    expected = [brute_force(*inputs(seed), order) for order in range(2, 8)]
    np.testing.assert_allclose(core.chain_statistics(*inputs(seed), 7), expected, rtol=1e-9)


def test_the_kernels_give_the_same_statistics():
    gram, left, right = inputs(0)
    kernels = np.array(jax.jit(chain_kernels, static_argnums=1)(gram, 7))
    np.testing.assert_allclose(left @ kernels @ right, core.chain_statistics(gram, left, right, 7))


def test_the_diagonal_is_not_used():
    gram, left, right = inputs(0)
    spoiled = np.where(np.eye(8, dtype=bool), np.nan, gram)
    np.testing.assert_array_equal(
        core.chain_statistics(spoiled, left, right, 7), core.chain_statistics(gram, left, right, 7)
    )


def test_float32_holds_long_chains_of_large_entries():
    ones = np.ones(60, np.float32)
    found = core.chain_statistics(1e5 * np.outer(ones, ones), ones, ones, 7)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, 1e5 ** np.arange(1, 7), rtol=1e-4)


def test_the_gradient_under_vmap_is_the_chain_with_one_end_open():
    gram, left, right = inputs(0, n=5)
    slope = jax.grad(lambda end: core.chain_statistics(gram, left, end, 4)[-1])
    expected = [brute_force(gram, left, unit, 4) for unit in np.eye(5)]
    np.testing.assert_allclose(jax.jit(jax.vmap(slope))(np.stack([right, left])), [expected] * 2)


@pytest.mark.parametrize(("n", "order"), [(8, 1), (8, 8), (8, 2.5), (4, 5)])
def test_an_impossible_order_is_refused(n, order):
    with pytest.raises(ValueError, match="max_order"):
        core.chain_statistics(*inputs(0, n), order)


def test_mismatched_shapes_are_refused():
    gram, left, right = inputs(0)
    with pytest.raises(ValueError, match="n x n"):
        core.chain_statistics(gram, left[1:], right[1:], 3)
