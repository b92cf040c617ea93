import functools
from dataclasses import replace

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmax import models, ops
from nmax.config.specs import OptimizerSpec, ScheduleSpec
from nmax.models.zoo import speednet
from nmax.runs import plan, start
from nmax.training import optimisers, schedules
from nmax.training.step import Batch, compiled
from tests.helpers import Tiny, tinted

pytestmark = pytest.mark.core


def rates_after(scores, **settings):
    config = ScheduleSpec(**settings)
    plateau, rates = schedules.Plateau(config.lr), []
    for score in scores:
        plateau = plateau.after(score, config)
        rates.append(plateau.rate)
    return rates


@pytest.mark.parametrize(
    ("scores", "patience", "cuts"),
    [
        ([0.5] * 8, 2, [3, 5, 7]),
        ([-0.9] * 8, 2, [3, 5, 7]),
        ([0.1, 0.2, 0.3, 0.4], 0, []),
        ([0.5] * 4, 0, [2, 3, 4]),
        ([-0.05 + 2e-5 * i for i in range(6)], 2, [3, 5]),
        ([0.5, 0.4, 0.6, 0.6, 0.6], 2, [5]),
    ],
)
def test_the_rate_is_cut_when_keras_cuts_it(scores, patience, cuts):
    rates = [1e-3, *rates_after(scores, patience=patience)]
    assert [epoch for epoch in range(1, len(rates)) if rates[epoch] < rates[epoch - 1]] == cuts


def test_the_linear_schedule_warms_up_and_falls_to_zero():
    config = ScheduleSpec(schedule="linear", epochs=10, lr=0.5)
    rates = np.concatenate([schedules.rates(config, None, epoch, 100) for epoch in range(10)])
    assert (rates.argmax(), rates.max()) == (40, 0.5)
    assert 0 < rates[-1] < 1e-3
    np.testing.assert_allclose(np.diff(rates[40:], 2), 0, atol=1e-12)


def test_the_warm_up_leads_into_a_cosine_or_a_constant_rate():
    rising = [0.2, 0.4, 0.6, 0.8]
    for schedule, rest in (("cosine", (1 + np.cos(np.pi * np.arange(20) / 20)) / 2), ("constant", np.ones(20))):
        config = ScheduleSpec(schedule=schedule, epochs=3, warmup=0.5, lr=2)
        rates = np.concatenate([schedules.rates(config, schedules.Plateau(2), epoch, 8) for epoch in range(3)])
        np.testing.assert_allclose(rates / 2, [*rising, *rest], atol=1e-6)


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_clipping_and_weight_decay_as_pytorch_orders_them(name):
    spec, decay = OptimizerSpec(optimizer=name, weight_decay=0.3, clip=2.0), np.array([0, 0.3, 0.3])
    optimizer, weights, m, v = optimisers.Optimiser(spec, False), np.array([1.0, -2, 3]), 0, 0

    def tree(x):
        return {"bias": np.float32(x[:1]), "kernel": np.float32(x[None, 1:])}

    params, step = tree(weights), jax.jit(lambda g, s, p: optimizer.step(optimisers.prepared(spec, g, p), s, p, 0.1))
    state = optimizer.init(params, 0.1)
    for t, gradient in enumerate(np.array([[3, 4, 0], [0.1, -1, 0.5], [1, 1, -9]]), 1):
        params, state = step(tree(gradient), state, params)
        gradient = gradient * min(1, 2 / np.linalg.norm(gradient))
        if name == "sgd":
            direction = m = 0.9 * m + gradient + decay * weights
        else:
            m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
            direction = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + decay * weights
        weights = weights - 0.1 * direction
    chex.assert_trees_all_close(params, tree(weights), atol=1e-5)


def test_adam_as_keras_computes_it():
    adam, m, v = optimisers.adam(), 0, 0
    state = adam.init(jnp.zeros(2))
    for t, gradient in enumerate(np.array([[1e-6, 1.0], [3e-6, -2.0], [0, 0.5]]), 1):
        direction, state = adam.update(jnp.asarray(gradient), state)
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        np.testing.assert_allclose(direction, np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-7), rtol=1e-4)
        assert t > 1 or direction[0] == pytest.approx(0.24, abs=0.005)


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (1, 1, 6, 20), (1, 1, 9, 8), (3, 3, 64, 64)])
@pytest.mark.parametrize("shared", [0, 100], ids=["even", "nearly of rank one"])
def test_muon_moves_only_the_singular_values(shape, shared):
    kernel = np.random.default_rng(0).standard_normal(shape, np.float32) + shared
    u, s, vt = np.linalg.svd(kernel.reshape(-1, shape[-1]) / np.linalg.norm(kernel), full_matrices=False)
    for _ in range(3):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    np.testing.assert_allclose(optimisers.orthogonalise(kernel, ops.Mode()), ((u * s) @ vt).reshape(shape), atol=1e-4)


def test_the_whitening_kernel_whitens():
    images = np.random.default_rng(0).standard_normal((50, 9, 9, 3)).cumsum(1).astype(np.float32)
    outputs = np.asarray(ops.conv(images, speednet.whitening_kernel(images), padding="VALID")).reshape(-1, 24)
    np.testing.assert_allclose(outputs.T @ outputs / len(outputs), np.kron([[1, -1], [-1, 1]], np.eye(12)), atol=0.01)


class Plain(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(nn.tanh(nn.Conv(4, (3, 3))(x)).mean((1, 2)))


def prepared(model, **flags):
    made = plan.for_run(tinted(), {"model": model, "recipe": "paper", "augment": False, "precision": "float32"} | flags)
    trainer, (images, labels) = made.trainer(), tinted(8)
    state = trainer.state(start.variables(made), 0)
    return trainer, state, Batch(images, labels, np.zeros(8, bool), np.float32(1e-3))


def test_the_step_uses_the_rate_that_it_is_given():
    trainer, state, batch = prepared(Plain())
    for rate in (1e-3, 3e-4, 1e-6):
        moved = jax.jit(trainer.step)(state, batch._replace(rate=np.float32(rate))).params["Dense_0"]["bias"]
        np.testing.assert_allclose(np.abs(moved), rate, rtol=1e-2)  # Adam's first step is the rate itself.


def test_the_penalty_and_the_smoothing():
    trainer, state, batch = prepared(Plain(), weight_penalty=0.01, label_smoothing=0.3)
    logs = np.asarray(jax.nn.log_softmax(Plain().apply(state.variables(), batch.pixels / 255, False)))
    entropy = -0.7 * logs[range(8), batch.labels].mean() - 0.3 * logs.mean()
    expected = entropy + 0.01 * np.square(state.params["Conv_0"]["kernel"]).sum()
    assert jax.jit(trainer.step)(state, batch).totals[0] == pytest.approx(expected, rel=1e-5)


def test_accumulation_gives_the_whole_batchs_gradient():
    trainer, state, batch = prepared(Plain())
    parts = replace(trainer, spec=replace(trainer.spec, accumulate=4))
    chex.assert_trees_all_close(*(jax.jit(t.step)(state, batch) for t in (trainer, parts)), atol=1e-6)


def test_the_average_warms_up_and_is_what_the_model_gets():
    trainer, state, batch = prepared(Plain(), ema=0.2)
    step, expected = jax.jit(trainer.step), 0
    for decay in (0, 1 / 10, 2 / 11, 0.2, 0.2):
        state = step(state, batch._replace(rate=np.float32(0.1)))
        expected = decay * expected + (1 - decay) * np.asarray(state.params["Dense_0"]["kernel"])
        np.testing.assert_allclose(state.variables()["params"]["Dense_0"]["kernel"], expected, atol=1e-6)


def test_the_state_is_donated():
    trainer, state, batch = prepared(Plain())
    state = jax.device_put(state)
    after = compiled(trainer)[0](state, jax.tree.map(lambda x: np.stack([x] * 3), batch), 2)
    assert after.step == 2
    assert state.params["Conv_0"]["kernel"].is_deleted()


@pytest.mark.parametrize("model", [Tiny(), "icnn"])
def test_statistics_are_those_of_the_present_weights(model):
    trainer, state, batch = prepared(model)
    inputs = batch.pixels / 255
    state = jax.jit(trainer.recount)(state, np.stack(np.split(batch.pixels, 2)), np.zeros((2, 4), np.uint32))
    if model == "icnn":
        conv = nn.Conv(32, (3, 3)).apply({"params": state.params["backbone"]["stage1"]["conv1"]}, inputs)
        values, layer = nn.max_pool(nn.leaky_relu(conv), (3, 3), (2, 2), "SAME"), ("backbone", "stage1", "norm1")
    else:
        values, layer = (
            nn.Conv(6, (3, 3), use_bias=False).apply({"params": state.params["Conv_0"]}, inputs),
            ("BatchNorm_0",),
        )
    expected = {"mean": values.mean((0, 1, 2)), "var": values.reshape(2, -1, values.shape[-1]).var(1).mean(0)}
    chex.assert_trees_all_close(functools.reduce(dict.get, layer, state.fixed["batch_stats"]), expected, atol=1e-5)


class DropsFirst(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return Tiny()(nn.Dropout(0.5, deterministic=not train)(x), train)


@pytest.mark.parametrize("model", [DropsFirst(), "icnn"], ids=["own", "icnn"])
def test_statistics_are_counted_without_dropout(model):
    trainer, state, batch = prepared(model)
    recount, images = jax.jit(trainer.recount), (batch.pixels[None], np.zeros((1, 8), np.uint32))
    counts = [recount(state._replace(key=np.uint32([1, seed])), *images).fixed for seed in (0, 1)]
    chex.assert_trees_all_equal(*counts)


@pytest.mark.parametrize("model", [Tiny(), models.create("icnn", 3)], ids=["own", "icnn"])
def test_the_shortcut_to_initial_weights_gives_flaxs_own(model):
    """It rests on `jax.interpreters.partial_eval.dce_jaxpr`, which JAX may move or change."""
    expected = model.init(jax.random.key(3), jnp.zeros((1, 8, 8, 3)), train=False)
    chex.assert_trees_all_equal(start.drawn(model, (1, 8, 8, 3), 3), expected)
