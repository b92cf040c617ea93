"""A plain Flax training loop, on the described network in stock layers or on a model from `nmax.models.create`."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from nmax import models
from nmax.activations import ACTIVATIONS
from nmax.models import cost
from nmax.ops.compile import chosen_precision


def apply(step: dict[str, Any], dtype: str, train: bool, x: jax.Array, *others: jax.Array) -> jax.Array:
    if "pads" in step:
        size, strides, pads = tuple(step["size"]), (step["stride"],) * 2, [tuple(pair) for pair in step["pads"]]
    match step["op"]:
        case "conv":
            options = {"feature_group_count": step["groups"], "use_bias": step["bias"], "dtype": dtype}
            return nn.Conv(step["features"], size, strides, pads, **options)(x)
        case "max_pool":
            return nn.max_pool(x, size, strides, pads)
        case "avg_pool":
            return nn.avg_pool(x, size, strides, pads, count_include_pad=step["padding"] != "SAME")
        case "norm":
            return nn.BatchNorm(not train, epsilon=step["epsilon"], use_scale=step["scale"], dtype=dtype)(x)
        case "dense":
            return nn.Dense(step["features"], step["bias"], dtype)(x)
        case "dropout":
            return nn.Dropout(step["rate"], deterministic=not train)(x)
        case "shuffle":
            return x.reshape(*x.shape[:3], step["groups"], -1).swapaxes(3, 4).reshape(x.shape)
        case "act":
            return ACTIVATIONS[step["name"]](x)
        case "add":
            return x + others[0]
        case "concat":
            return jnp.concatenate([x, *others], -1)
    return x.reshape(len(x), -1) if step["op"] == "flatten" else x.mean((1, 2))


def stock(steps: list[dict[str, Any]], dtype: str) -> nn.Module:
    class Stock(nn.Module):
        @nn.compact
        def __call__(self, images: jax.Array, train: bool) -> jax.Array:
            values = [images]
            for step in steps:
                values.append(apply(step, dtype, train, *(values[i] for i in step["inputs"])))
            return values[-1].astype(jnp.float32)

    return Stock()


def prepare(job: dict[str, Any], setting: str) -> tuple[Callable[[int], float], int]:
    if setting == "nmax":
        model = models.create(job["model"], job["classes"], dtype=chosen_precision("auto"))
    else:
        model = stock(job["steps"], setting)
    key, optimizer = jax.random.key(0), optax.adam(1e-3)
    images = jax.random.uniform(key, (job["batch"], job["size"], job["size"], 3))
    labels = jnp.arange(job["batch"]) % job["classes"]
    fixed = model.lazy_init(key, jax.ShapeDtypeStruct(images.shape, images.dtype), train=False)
    params = fixed.pop("params")
    state, count = (params, fixed, jax.jit(optimizer.init)(params)), cost.count(params)

    def step(state: Any, images: jax.Array, key: jax.Array) -> tuple[Any, jax.Array]:
        def loss(params: Any) -> tuple[jax.Array, Any]:
            variables = {"params": params, **state[1]}
            logits, fixed = model.apply(variables, images, train=True, mutable=list(state[1]), rngs={"dropout": key})
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), fixed

        (value, fixed), gradients = jax.value_and_grad(loss, has_aux=True)(state[0])
        updates, moments = optimizer.update(gradients, state[2])
        return (optax.apply_updates(state[0], updates), fixed, moments), value

    compiled = jax.jit(step, donate_argnums=0)

    def run(steps: int) -> float:
        nonlocal state
        for _ in range(steps):
            state, value = compiled(state, images, key)
        return float(value)

    return run, count
