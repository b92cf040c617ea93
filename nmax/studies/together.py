"""Several runs at once on one device. They are threads, so that they share each compiled step and the device itself."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax

from nmax.models import cost
from nmax.runs.plan import Plan
from nmax.system import devices, signals

MOST = 4
CPU_BYTES = 2 << 30
"""What the runs may take together on a CPU, where a container's true limit cannot be asked for."""
PARAMETER_BYTES, MAP_BYTES = 40, 12
"""A parameter comes with a gradient, moments and copies for checkpoints, and a map with a gradient and patches."""


def room(plans: Iterable[Plan], asked: int | None) -> int:
    """How many of these runs may go at once."""
    # Neither collectives nor Matplotlib are safe in several threads.
    limits = [1 if jax.device_count() > 1 or plan.specs.output.report else asked or _fitting(plan) for plan in plans]
    return max(1, min(limits))


def run[T](jobs: Sequence[Callable[[], T]], at_once: int) -> list[T]:
    """The jobs' results. A signal stops those under way at a checkpoint, and starts no more."""

    def start(job: Callable[[], T]) -> T:
        if caught:
            raise signals.Interrupted(max(caught))
        return job()

    with signals.caught() as caught, ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(start, jobs))


def _fitting(plan: Plan) -> int:
    specs, view, model = plan.specs, plan.view, plan.trainer().scorer.model
    parameters = cost.count(cost.shapes(model, view.size, view.channels))
    maps = cost.map_values(model, view.size, view.channels) * specs.order.batch_size // specs.optimizer.accumulate
    needed = PARAMETER_BYTES * parameters + MAP_BYTES * maps
    if jax.default_backend() == "cpu":
        return min(MOST, devices.cores(), CPU_BYTES // needed)
    return min(MOST, devices.spare_memory() // (needed + math.prod(plan.data.decoded.pixels.shape)))
