import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from jax import lax

from nmax import ops
from nmax.activations import nmaf
from nmax.ops import onednn, parts, patches
from nmax.ops.compile import jit
from nmax.system import devices

pytestmark = pytest.mark.core


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_alike(ours, theirs, *inputs, dtype=jnp.float32, tuned=False):
    """Values, and the gradients of every input. With `tuned`, ours is compiled as training compiles it."""
    tolerance = 2e-2 if dtype == jnp.bfloat16 else 1e-4

    def results(function):
        value, pull = jax.vjp(function, *inputs)
        return value, *pull(normal(*value.shape).astype(value.dtype))

    if tuned:
        got, expected = jit(lambda: results(ours), devices.mesh())(), jax.jit(lambda: results(theirs))()
    else:
        got, expected = jax.jit(lambda: (results(ours), results(theirs)))()
    assert [a.dtype for a in got] == [dtype] + [jnp.float32] * len(inputs)
    for a, b in zip(got, expected, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(np.float32(a), b, atol=tolerance * float(np.abs(b).max()))


def check_conv(shape, size, outputs, stride, padding, groups=1, mode=ops.Mode(), tuned=False):  # noqa: B008
    pads = padding if isinstance(padding, str) else [(padding, padding)] * 2

    def theirs(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (stride, stride), pads, None, None, layout, groups)

    ours = functools.partial(ops.conv, stride=stride, padding=padding, groups=groups, mode=mode)
    assert_alike(
        ours, theirs, normal(*shape), normal(*size, shape[-1] // groups, outputs), dtype=mode.dtype, tuned=tuned
    )


CONVOLUTIONS = [
    ((2, 9, 8, 8), (3, 3), 8, 1, "SAME"),
    ((2, 9, 8, 8), (3, 3), 8, 1, "VALID"),
    ((2, 9, 8, 8), (3, 3), 4, 2, "SAME"),
    ((2, 8, 8, 8), (3, 3), 4, 2, "VALID"),
    ((2, 7, 8, 8), (1, 1), 4, 2, "SAME"),
    ((2, 9, 10, 3), (7, 7), 16, 2, 3),
    ((2, 9, 8, 3), (3, 3), 16, 1, "SAME"),
    ((2, 2, 2, 8), (1, 7), 8, 1, "SAME"),
    ((2, 1, 1, 8), (3, 3), 8, 2, 1),
    ((2, 5, 5, 12), (1, 1), 6, 1, "SAME", 3),
    ((2, 6, 5, 6), (3, 3), 6, 1, 1, 6),
    ((2, 6, 5, 6), (3, 3), 6, 2, 1, 6),
]


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
@pytest.mark.parametrize(("dtype", "tuned"), [(jnp.float32, True), (jnp.bfloat16, False), (jnp.bfloat16, True)])
def test_convolution(case, dtype, tuned):
    check_conv(*case, mode=ops.Mode(dtype), tuned=tuned)


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_no_convolution_is_left_to_xlas_slow_bfloat16_loop(case):
    shape, size, outputs, stride, padding, groups = (*case, 1)[:6]

    def loss(x, kernel):
        return ops.conv(x, kernel, stride, padding, groups, ops.Mode(jnp.bfloat16)).astype(jnp.float32).sum()

    inputs = normal(64, *shape[1:]), normal(*size, shape[-1] // groups, outputs)
    both = jax.value_and_grad(loss, (0, 1))
    tuned, ordinary = (f.lower(*inputs).compile().as_text() for f in (jit(both, devices.mesh()), jax.jit(both)))
    assert " convolution(" not in tuned + ordinary
    slides = groups == 1 and size != (1, 1) and shape[1] > 1
    assert ("__onednn$convolution" in tuned) == (slides and onednn.available())


@given(
    sides=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    size=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    stride=st.integers(1, 3),
    padding=st.sampled_from(["SAME", "VALID", 1]),
    channels=st.sampled_from([(2, 3, 1), (8, 4, 1), (4, 6, 2), (3, 3, 3), (3, 6, 3)]),
    mode=st.sampled_from([ops.Mode(), ops.Mode(jnp.bfloat16), ops.Mode(lowering="plain")]),
)
def test_convolution_of_any_geometry(sides, size, stride, padding, channels, mode):
    assume(padding == "SAME" or all(k <= side + 2 * (padding == 1) for k, side in zip(size, sides, strict=True)))
    inputs, outputs, groups = channels
    check_conv((2, *sides, inputs), size, outputs, stride, padding, groups, mode, mode.dtype == jnp.bfloat16)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("batch", [6, 7])
def test_a_large_batch_is_taken_in_parts(monkeypatch, stride, batch):
    monkeypatch.setattr(patches, "WHOLE_BYTES", 0)
    monkeypatch.setattr(patches, "CHUNK_BYTES", 40_000 // stride**2)
    x, kernel = normal(batch, 7, 7, 9), normal(3, 3, 9, 5)
    assert "scan" in str(jax.make_jaxpr(functools.partial(ops.conv, stride=stride, padding="SAME"))(x, kernel))
    check_conv(x.shape, (3, 3), 5, stride, "SAME")


def test_loops_over_parts_share_no_map():
    """A chain of them needs scratch memory for two maps, however long it is."""

    def chain(x):
        for _ in range(6):
            x = parts.joined(jnp.sin, 1, x)
        return x

    x = normal(64, 8, 8, 16)
    program = jax.jit(chain).lower(x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2.5 * x.nbytes
    np.testing.assert_allclose(program(x), functools.reduce(lambda x, _: np.sin(x), range(6), x), atol=1e-6)


def grown(x):
    for gain in normal(12):
        x = ops.concat(x, ops.scale_and_activate(x, gain * normal(x.shape[-1]), None, jax.nn.relu).sum(-1)[..., None])
    return x


def pooled(x):
    x = ops.max_pool(x, 3, 2, 1)
    return sum(ops.scale_and_activate(x, gain, None, jax.nn.relu) for gain in normal(24, x.shape[-1]))


@pytest.mark.parametrize("network", [grown, pooled])
def test_gradients_are_summed_once(network):
    """Fusing the operations adds no arithmetic to them."""
    x = normal(4, 8, 8, 16)
    written = jax.jit(lambda x, dy: jax.vjp(network, x)[1](dy)).lower(x, jax.eval_shape(network, x))
    assert written.compile().cost_analysis()["flops"] < 1.2 * written.cost_analysis()["flops"]


@pytest.mark.parametrize(("size", "stride"), [((1, 1), 1), ((3, 3), 2)])
def test_wide_groups_go_one_by_one(size, stride):
    check_conv((2, 5, 6, 3 * patches.NARROWEST_GROUP), size, 12, stride, "SAME", 3)


@pytest.mark.parametrize(("rows", "stacked"), [(600, False), (4608, True), (4099, False)], ids=["few", "many", "prime"])
def test_a_product_over_many_rows(rows, stacked):
    a, b = normal(rows, 5), normal(rows, 7)
    assert ("reduce_sum" in str(jax.make_jaxpr(parts.over_rows)(a, b))) == stacked
    np.testing.assert_allclose(parts.over_rows(a, b), np.float64(a).T @ b, atol=1e-3)


@pytest.mark.parametrize("window", [(3, 2, "SAME"), (3, 2, "VALID"), (2, 2, "VALID"), (3, 1, "SAME"), (3, 2, 1)])
@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_pooling_with_ties(kind, window, dtype):
    size, stride, padding = window
    pads = padding if isinstance(padding, str) else [(padding, padding)] * 2
    theirs = nn.max_pool if kind == "max" else functools.partial(nn.avg_pool, count_include_pad=padding != "SAME")
    ours = functools.partial(
        getattr(ops, f"{kind}_pool"), size=size, stride=stride, padding=padding, mode=ops.Mode(dtype)
    )
    assert_alike(
        ours, lambda x: theirs(x, (size, size), (stride, stride), pads), np.round(normal(2, 8, 7, 3)) - 1, dtype=dtype
    )


def test_dense():
    assert_alike(ops.dense, jnp.dot, normal(5, 7), normal(7, 3))


def test_shuffle():
    assert_alike(lambda x: ops.shuffle(x, 3), lambda x: x[..., np.array([0, 2, 4, 1, 3, 5])], normal(2, 3, 3, 6))


@pytest.mark.parametrize("mode", [ops.Mode(), ops.Mode(jnp.bfloat16), ops.Mode(lowering="plain")], ids=str)
def test_norm_with_a_learned_activation_against_flax(mode):
    def ours(x, scale, bias, residual, gamma):
        mean, var = ops.moments(x, mode)
        gain = scale * lax.rsqrt(var + 1e-5)
        return ops.scale_and_activate(x, gain, bias - mean * gain, lambda x: nmaf(x, gamma=gamma), residual, mode)

    def theirs(x, scale, bias, residual, gamma):
        variables = {"params": {"scale": scale, "bias": bias}}
        return nmaf(nn.BatchNorm(False).apply(variables, x, mutable=["batch_stats"])[0] + residual, gamma=gamma)

    assert_alike(
        ours,
        theirs,
        normal(4, 5, 5, 6) + 2,
        normal(6),
        normal(6) - 1,
        normal(4, 5, 5, 6)[::-1],
        np.float32(0.3),
        dtype=mode.dtype,
    )


def test_variance_of_large_nearly_constant_maps_is_never_negative():
    assert (ops.moments(jnp.asarray(3000 + 1e-3 * normal(8, 16, 16, 64)))[1] >= 0).all()


def test_the_plain_lowering_has_forward_derivatives():
    x, kernel, mode = normal(1, 4, 4, 2), normal(3, 3, 2, 2), ops.Mode(lowering="plain")
    value, slope = jax.jvp(lambda x: ops.conv(x, kernel, mode=mode), (x,), (x,))
    np.testing.assert_allclose(slope, value, rtol=1e-5)


@pytest.mark.parametrize("side", [8, 11])
def test_a_convolution_whose_patches_lie_side_by_side(side):
    check_conv((2, side, 12, 3), (4, 4), 5, 4, "VALID")


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_attention_against_jaxs(dtype):
    def theirs(*inputs):
        return jax.nn.dot_product_attention(*(x.reshape(2, -1, 3, 8) for x in inputs)).reshape(2, -1, 24)

    ours = functools.partial(ops.attention, heads=3, mode=ops.Mode(dtype))
    assert_alike(ours, theirs, normal(2, 4, 24), *normal(2, 2, 5, 24), dtype=dtype, tuned=True)


def test_attention_bears_scores_that_would_overflow():
    x = 100 * normal(1, 4, 8)
    assert np.isfinite(ops.attention(x, x, x, 1)).all()


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_layer_norm_against_flaxs(dtype):
    def theirs(x, scale, bias):
        return nn.LayerNorm(1e-2, use_fast_variance=False).apply({"params": {"scale": scale, "bias": bias}}, x)

    ours = functools.partial(ops.layer_norm, epsilon=1e-2, mode=ops.Mode(dtype))
    assert_alike(ours, theirs, 100 + normal(2, 5, 24), *normal(2, 24), dtype=dtype)
