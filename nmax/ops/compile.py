"""Compiles a function with the options that the tuned operations need, and picks the precision."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh

from nmax.ops import onednn
from nmax.system import devices


def chosen_precision(setting: str) -> str:
    """What `auto` means here: bfloat16 where the hardware multiplies it, and on a CPU only if XLA lets it."""
    if setting != "auto":
        return setting
    device = jax.devices()[0]
    if device.platform == "cpu":
        gains = bool(devices.cpu_features() & {"avx512_bf16", "amx_bf16"}) and onednn.available()
    else:
        capability = str(getattr(device, "compute_capability", ""))
        gains = not capability[:1].isdigit() or float(capability) >= 8
    return "bfloat16" if gains else "float32"


def jit(function: Callable[..., Any], over: Mesh, **options: Any) -> Callable[..., Any]:
    """`jax.jit`, with the results on every device. A CPU gets oneDNN and 512-bit vectors, which XLA leaves unused."""
    cpu = jax.default_backend() == "cpu"
    direct = cpu and onednn.available()
    compiler = {"xla_cpu_prefer_vector_width": 512} if cpu and "avx512f" in devices.cpu_features() else {}

    @functools.wraps(function)
    def traced(*arguments: Any) -> Any:
        with onednn.enabled(direct):
            return function(*arguments)

    if direct:
        compiler |= onednn.OPTIONS
        # oneDNN's scratch memory is sized for XLA's threads at compile time, and the process aborts if there are more
        # at run time. The key of JAX's persistent cache leaves their number out, but includes the program's name.
        traced.__name__ += f"_on_{os.environ.get('PJRT_NPROC') or os.environ.get('NPROC') or devices.cores()}_threads"
    return jax.jit(traced, out_shardings=devices.replicated(over), compiler_options=compiler, **options)
