"""The operations that models are made of. Each has one meaning, and is lowered to suit the device.

Maps are NHWC and kernels HWIO. Results are float32 (float64 for float64 input) whatever the type of the products.
"""

from nmax.ops.conv import conv, dense
from nmax.ops.lowering import Mode
from nmax.ops.norm import moments, scale_and_activate
from nmax.ops.pool import avg_pool, max_pool
from nmax.ops.windows import Padding, Size

__all__ = ["Mode", "Padding", "Size", "avg_pool", "conv", "dense", "max_pool", "moments", "scale_and_activate"]
