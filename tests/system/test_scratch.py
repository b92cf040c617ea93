"""A CPU program's scratch memory, by the kernel's own count of the pages that the process is given."""

import json

import pytest

from nmax.system import memory
from tests.helpers import python

SCRIPT = """
import ctypes, json, resource
import jax, numpy as np, psutil
from nmax import cli
from nmax.system import scratch

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

def held():
    return psutil.Process().memory_info().rss >> 20

def fresh():
    before = faults()
    scratch.expect(scratch.needed(program, x))
    assert program(x).item() == 2 * 8192**2
    return (faults() - before) * resource.getpagesize() >> 20

ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # No huge pages, which would be counted once each.
try:
    cli.main(["predict", "no-such-run", "photo.jpg"])  # A command sets the process up, before it fails.
except SystemExit:
    pass
program, x = jax.jit(lambda x: jax.lax.optimization_barrier(x[:, None] + x[None]).sum()), jax.numpy.ones(8192)
found, behind = {"outside": fresh() + fresh()}, []
start = held()
with scratch.kept(1 << 50):
    found["no room"] = fresh() + fresh()
with scratch.kept():
    with scratch.kept():
        fresh()
    found["the least inside"] = min(fresh() for _ in range(31))  # A call now and then must move.
    sizes = []
    for _ in range(9):  # The block is fenced in, and then loses its edge.
        block, fence = np.empty(256 << 20, np.uint8), np.empty(6 << 20, np.uint8)
        del block
        behind += [fence, np.empty(6 << 20, np.uint8)]
        fresh()
        sizes.append(held() - start)
    found["the median held"] = sorted(sizes)[4]
    behind.clear()
    del fence
found["afterwards"] = held() - start
print(json.dumps(found))
"""


@pytest.mark.core
@pytest.mark.skipif(not memory.GLIBC, reason="It concerns glibc's allocator.")
def test_a_command_keeps_one_block_of_scratch_memory_and_hands_it_back():
    mebibytes = {"outside": 512, "no room": 512, "the least inside": 0, "the median held": 256, "afterwards": 0}
    assert json.loads(python("-c", SCRIPT).splitlines()[-1]) == pytest.approx(mebibytes, abs=64)
