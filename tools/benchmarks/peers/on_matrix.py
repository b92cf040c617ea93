"""The machine's matrix rate, as a contender: a step's multiply-adds, all spent on large square products.

A training step counts as three times the forward pass.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from nmax import models
from nmax.models import cost

SIDE = 2048


def prepare(job: dict[str, Any], setting: str) -> tuple[Callable[[int], float], int]:
    variables, multiply_adds = cost.measure(models.create(job["model"], job["classes"], lowering="plain"), job["size"])
    matrix = jax.random.normal(jax.random.key(0), (SIDE, SIDE), setting)
    product = jax.jit(lambda a, b: jnp.dot(a, b, preferred_element_type=jnp.float32))

    def run(steps: int) -> float:
        for _ in range(max(1, round(3 * multiply_adds * job["batch"] * steps / SIDE**3))):
            result = product(matrix, matrix)
        return float(result[0, 0])

    return run, cost.count(variables["params"])
