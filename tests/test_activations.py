import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util
from scipy import special

from nmax import models
from nmax.activations import ACTIVATIONS, nmaf, nmaf_derivative
from tests.helpers import python

pytestmark = pytest.mark.core
X = np.linspace(-12, 12, 97)
EVERY = {**ACTIVATIONS, "derivative": nmaf_derivative}


@pytest.fixture
def float64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def test_known_values():
    x = jnp.arange(-2, 3)
    np.testing.assert_allclose(nmaf(x), [-0.129938, -0.208609, 0, 0.791391, 1.870062], atol=1e-6)
    np.testing.assert_allclose(nmaf_derivative(x), [-0.097026, -0.011513, 0.5, 1.011513, 1.097026], atol=1e-6)


@pytest.mark.parametrize("alpha", [0.3, math.pi / 2, 2.5, -1.0])
@pytest.mark.parametrize("gamma", [0.01, 0.5, 0.99])
def test_autodiff_the_formula_and_finite_differences_agree(float64, alpha, gamma):
    def by_scipy(x):
        return math.sin(alpha) * x * special.expit(2 * x / (gamma + 1))

    automatic = jax.vmap(jax.grad(nmaf), (0, None, None))(X, alpha, gamma)
    np.testing.assert_allclose(nmaf(X, alpha, gamma), by_scipy(X), atol=1e-13)
    np.testing.assert_allclose(automatic, nmaf_derivative(X, alpha, gamma), atol=1e-13)
    np.testing.assert_allclose(automatic, (by_scipy(X + 1e-6) - by_scipy(X - 1e-6)) / 2e-6, atol=1e-8)


def test_the_table_against_scipy(float64):
    expected = {
        "relu": np.maximum(X, 0),
        "leaky-relu": np.where(X > 0, X, 0.01 * X),
        "elu": np.where(X > 0, X, np.expm1(X)),
        "gelu": X * special.ndtr(X),
        "silu": X * special.expit(X),
        "hard-swish": X * np.clip(X + 3, 0, 6) / 6,
        "mish": X * np.tanh(np.log1p(np.exp(X))),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(ACTIVATIONS[name](jnp.asarray(X)), values, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32])
def test_keeps_the_dtype_and_stays_finite(name, dtype):
    top = float(jnp.finfo(dtype).max)
    x = jnp.array([-top, -top / 4, -1e4, 0, 1e4, top / 4, top], dtype)

    @jax.jit
    def results(x):
        return *jax.jvp(EVERY[name], (x,), (jnp.ones_like(x),)), jax.vmap(jax.grad(EVERY[name]))(x)

    for result in results(x):
        assert result.dtype == dtype
        assert jnp.isfinite(result).all()


def test_alpha_and_gamma_may_be_traced():
    gammas, x = jnp.array([0.2, 0.7]), jnp.ones(3, jnp.bfloat16)
    assert jax.jit(jax.vmap(nmaf, (None, None, 0)))(x, jnp.float32(1), gammas).dtype == jnp.bfloat16
    by_alpha, by_gamma = jax.jit(jax.grad(nmaf, (1, 2)))(1.0, 1.0, 0.5)
    s = special.expit(4 / 3)
    np.testing.assert_allclose([by_alpha, by_gamma], [math.cos(1) * s, -math.sin(1) * s * (1 - s) * 8 / 9], rtol=1e-5)


def test_importing_loads_jax_alone_and_changes_no_setting():
    python(
        "-c",
        "import sys, jax; before = dict(jax.config.values); import nmax.activations\n"
        "assert not {'flax', 'optax', 'PIL', 'rich'} & set(sys.modules)\n"
        "import nmax.runs.train; assert all(jax.config.values[k] == v for k, v in before.items())\n"
        "assert not {'tensorflow', 'tensorflow_datasets', 'matplotlib', 'sklearn'} & set(sys.modules)",
    )


@pytest.mark.parametrize("logit", [-1e4, 1e4])
def test_a_learnt_gamma_stays_inside_its_range(logit):
    variables = {"params": {"gamma_logit": jnp.float32(logit)}}
    assert 0 < models.LearnedNMAF().apply(variables, method="function").keywords["gamma"] < 1


def test_a_learnt_gamma_starts_as_asked_in_any_module():
    layer, x = nn.Sequential([models.LearnedNMAF(gamma=0.2)]), jnp.asarray(X)
    np.testing.assert_allclose(layer.init_with_output(jax.random.key(0), x)[0], nmaf(x, gamma=0.2), atol=1e-5)


def test_gammas_gradient_through_a_whole_model(float64):
    model, images = models.create("huang", 4, "nmaf-learned"), np.random.default_rng(0).random((4, 16, 16, 3))
    variables = jax.tree.map(jnp.float64, jax.jit(model.init)(jax.random.key(0), images))
    params = traverse_util.flatten_dict(variables["params"])
    gammas = {path: value for path, value in params.items() if path[-1] == "gamma_logit"}
    assert len(gammas) == 8

    @jax.jit
    @jax.value_and_grad
    def loss(gammas):
        changed = variables | {"params": traverse_util.unflatten_dict(params | gammas)}
        logits, _ = model.apply(changed, images, True, mutable=["batch_stats"], rngs={"dropout": jax.random.key(1)})
        return jax.nn.log_softmax(logits)[:, 0].mean()

    for name, slope in loss(gammas)[1].items():
        ends = [loss(gammas | {name: jnp.float64(step)})[0] for step in (1e-7, -1e-7)]
        assert abs(slope) > 1e-6
        np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-7, rtol=1e-4)
