"""XLA's oneDNN convolutions, which multiply at the processor's full rate.

XLA uses them only in a program compiled with `OPTIONS`, and without them the same operations take 200 times as long.
So `nmax.ops.compile.jit`, which passes the options, is also what turns `enabled` on while it traces.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nmax.ops.windows import Window

OPTIONS = {"xla_cpu_experimental_onednn_custom_call": True}
enabled = jax.make_user_context(False)


@functools.cache
def available() -> bool:
    """Whether this XLA, on this processor, hands a bfloat16 convolution to oneDNN."""
    x, kernel = (jax.device_put(np.zeros(shape, jnp.bfloat16)) for shape in ((2, 8, 8, 16), (3, 3, 16, 16)))
    program = jax.jit(functools.partial(convolve, Window.over(x, 3, 1, "SAME"))).lower(x, kernel)
    try:
        return "__onednn$convolution" in (program.compile(OPTIONS).as_text() or "")
    except jax.errors.JaxRuntimeError:  # An older XLA does not know the option.
        return False


def convolve(window: Window, x: Array, kernel: Array) -> Array:
    """XLA keeps a convolution for itself if it crops, outgrows its map or absorbs a mirroring of its kernel."""
    pads = window.pads
    if any(axis.size > axis.length or min(axis.before, axis.after) < 0 for axis in (window.rows, window.columns)):
        x, pads = window.padded(x), ((0, 0), (0, 0))
    x, kernel = lax.optimization_barrier((x, kernel))
    return lax.conv_general_dilated(x, kernel, window.strides, pads, dimension_numbers=("NHWC", "HWIO", "NHWC"))
