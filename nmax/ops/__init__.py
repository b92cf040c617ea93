"""The operations that models are made of. Each has one meaning, and is lowered to suit the device.

Maps are NHWC and kernels HWIO. Results have the mode's type (float64 for float64 input), and sums are taken in
float32 at least.
"""

from nmax.ops.attention import attention
from nmax.ops.conv import concat, conv, dense, prepare, shuffle
from nmax.ops.lowering import Mode
from nmax.ops.norm import layer_norm, moments, scale_and_activate
from nmax.ops.pool import avg_pool, max_pool
from nmax.ops.windows import Padding, Size

__all__ = [
    "Mode",
    "Padding",
    "Size",
    "attention",
    "avg_pool",
    "concat",
    "conv",
    "dense",
    "layer_norm",
    "max_pool",
    "moments",
    "prepare",
    "scale_and_activate",
    "shuffle",
]
