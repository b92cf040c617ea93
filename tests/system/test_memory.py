"""A CPU program's scratch memory, by the kernel's own count of the pages that the process is given."""

import json
import platform

import pytest

from tests.helpers import python

SCRIPT = """
import ctypes, json, resource, sys
import jax, psutil
from nmax.system import memory

ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # No huge pages, which would be counted once each.
if sys.argv[1] == "allowed":
    memory.allow_reuse()
program, x = jax.jit(lambda x: jax.lax.optimization_barrier(x[:, None] + x[None]).sum()), jax.numpy.ones(8192)

def fresh_mebibytes():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert program(x).item() == 2 * 8192**2
    return (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) * resource.getpagesize() >> 20

fresh_mebibytes()
held = psutil.Process().memory_info().rss
with memory.reused():
    with memory.reused():
        inside = [fresh_mebibytes() for _ in range(2)]
    inside += [fresh_mebibytes() for _ in range(2)]
kept = psutil.Process().memory_info().rss - held >> 20
print(json.dumps([inside, kept]))
"""

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It concerns glibc's allocator.")


@pytest.mark.core
@pytest.mark.parametrize(("setting", "mapped"), [("allowed", 1), ("as it was", 4)])
def test_scratch_memory_is_mapped_once_if_allowed_and_then_handed_back(setting, mapped):
    inside, kept = json.loads(python("-c", SCRIPT, setting).splitlines()[-1])
    assert sum(inside) == pytest.approx(256 * mapped, abs=32)
    assert kept < 32
