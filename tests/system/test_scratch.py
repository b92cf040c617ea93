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

def usage():
    return resource.getrusage(resource.RUSAGE_SELF)

def held():
    return psutil.Process().memory_info().rss >> 20

def fresh():
    before = usage().ru_minflt
    assert scratch.call(program, x).item() == 2 * 8192**2
    return (usage().ru_minflt - before) * resource.getpagesize() >> 20

def leaving_a_gap():
    block = np.ones((256 << 20) + 4096 * len(behind), np.uint8)
    behind.append(np.empty(100 << 20, np.uint8))
    return held()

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
        fresh(), fresh()
    found["inside"] = fresh() + fresh()
found["afterwards"] = held() - start
with scratch.kept():
    found["with gaps"] = max(scratch.call(leaving_a_gap) for _ in range(4)) - start
print(json.dumps(found))
"""


@pytest.mark.core
@pytest.mark.skipif(not memory.GLIBC, reason="It concerns glibc's allocator.")
def test_a_command_keeps_one_block_of_scratch_memory_and_hands_it_back():
    mebibytes = {"outside": 512, "no room": 512, "inside": 0, "afterwards": 0, "with gaps": 256}
    assert json.loads(python("-c", SCRIPT).splitlines()[-1]) == pytest.approx(mebibytes, abs=48)
