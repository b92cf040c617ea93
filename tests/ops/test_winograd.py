import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from nmax import ops
from nmax.ops import winograd
from nmax.ops.windows import Window
from tests.ops.test_ops import check_conv, normal

pytestmark = pytest.mark.core
ERROR = 2e-5
"""Of the largest value."""


def patches(window, x):
    return sliding_window_view(np.pad(np.float64(x), ((0, 0), *window.pads, (0, 0))), window.size, (1, 2))


def assert_near(got, exact):
    assert got.shape == exact.shape
    assert np.abs(got - exact).max() <= ERROR * np.abs(exact).max()


def check(tiling, x, kernel):
    """Against NumPy's sums in float64."""
    gradient = normal(len(x), *tiling.window.outputs, kernel.shape[3])
    both = jax.jit(lambda x, k, g: (winograd.convolve(tiling, x, k), winograd.kernel_gradient(tiling, g, x)))
    value, slope = both(x, kernel, gradient)
    assert_near(value, np.einsum("nyxcij,ijco->nyxo", patches(tiling.window, x), kernel, optimize=True))
    assert_near(slope, np.einsum("nyxcij,nyxo->ijco", patches(tiling.window, x), gradient, optimize=True))


def test_every_tile_that_may_be_chosen_gives_a_correlation():
    for taps in range(2, winograd.MOST_POINTS):
        for tile in range(2, winograd.MOST_POINTS + 2 - taps):
            found, kernel, pixels = winograd.matrices(tile, taps), normal(taps), normal(tile + taps - 1)
            outputs = found.output.T @ ((found.kernel @ kernel) * (found.input @ pixels))
            np.testing.assert_allclose(outputs, np.correlate(np.float64(pixels), kernel), atol=1e-10)


@given(
    sides=st.tuples(st.integers(1, 11), st.integers(1, 11)),
    size=st.sampled_from([(3, 3), (2, 2), (5, 5), (1, 7), (7, 1), (1, 3), (4, 3)]),
    tile=st.tuples(st.integers(2, 6), st.integers(2, 6)),
    padding=st.sampled_from(["SAME", "VALID", 1, 2]),
)
def test_any_map_kernel_padding_and_tile(sides, size, tile, padding):
    room = {"SAME": 9, "VALID": 0}.get(padding, padding)
    assume(all(taps <= side + 2 * room for taps, side in zip(size, sides, strict=True)))
    tile = tuple(min(t, winograd.MOST_POINTS + 1 - taps) if taps > 1 else 1 for t, taps in zip(tile, size, strict=True))
    x = normal(2, *sides, 3)
    check(winograd.Tiling(Window.over(x, size, 1, padding), tile), x, normal(*size, 3, 4))


def test_the_largest_tile_on_a_wide_layer_in_parts(monkeypatch):
    monkeypatch.setattr(winograd, "PART_BYTES", 0)
    monkeypatch.setattr(winograd, "PART_TILES", 8)
    x = np.maximum(normal(6, 12, 12, 256), 0)
    tiling = winograd.Tiling(Window.over(x, 3, 1, "SAME"), (6, 6))
    assert tiling.part(x, 256) == 2
    check(tiling, x, normal(3, 3, 256, 64))


@pytest.mark.parametrize(("size", "padding"), [((3, 3), "SAME"), ((3, 3), "VALID"), ((5, 5), 2), ((3, 3), 2)])
def test_a_layer_that_takes_it_has_the_stock_values_and_gradients(size, padding):
    x = normal(8, 14, 13, 96)
    assert winograd.tiling(Window.over(x, size, 1, padding), x, 128)
    check_conv(x.shape, size, 128, 1, padding, tuned=True)


def test_it_is_left_out_where_it_cannot_gain():
    def tiling(channels=64, size=3, stride=1, dtype=jnp.float32):
        x = jax.ShapeDtypeStruct((32, 16, 16, channels), dtype)
        return winograd.tiling(Window.over(x, size, stride, "SAME"), x, 64)

    assert tiling()
    assert not any([tiling(channels=3), tiling(size=1), tiling(stride=2), tiling(dtype=jnp.bfloat16)])


def test_an_accelerator_keeps_its_own_convolution():
    traced = jax.jit(ops.conv).trace(normal(32, 16, 16, 64), normal(3, 3, 64, 64))
    cpu, cuda = (traced.lower(lowering_platforms=(name,)).as_text() for name in ("cpu", "cuda"))
    assert ("convolution" in cpu, "dot_general" in cpu) == (False, True)
    assert ("convolution" in cuda, "dot_general" in cuda) == (True, False)
