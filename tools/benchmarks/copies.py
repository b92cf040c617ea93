"""Times the search for copies on generated thumbnails, and counts the planted copies that it finds.

python tools/benchmarks/copies.py 25000 50000 100000 200000
"""

import argparse
import time
import tracemalloc

import numpy as np

from nmax.data.images import copies, neighbours, signatures

CLASSES = 10


def thumbnails(count: int, alike: bool, random: np.random.Generator) -> np.ndarray:
    """Smooth pictures, or with `alike` one picture under noise."""
    coarse = random.integers(40, 216, (1 if alike else count, 4, 4, 3), np.uint8)
    block = signatures.SIDE // 4
    noise = random.integers(0, 12, (count, signatures.SIDE, signatures.SIDE, 3), np.uint8)
    return coarse.repeat(block, 1).repeat(block, 2) + noise


def measure(count: int, alike: bool) -> str:
    random, planted = np.random.default_rng(0), count // 10
    pictures = thumbnails(count - planted, alike, random)
    turned = np.rot90(pictures[:planted], axes=(1, 2))
    turned = turned if alike else turned + random.integers(0, 8, turned.shape, np.uint8)
    rows = signatures.signed(np.concatenate([pictures, turned]), np.arange(count))
    labels = np.concatenate([np.arange(count - planted), np.arange(planted)]) % CLASSES

    tracemalloc.start()
    start = time.process_time()
    groups = copies.find(rows, neighbours.links(rows), labels).groups
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    found = (groups[-planted:] == groups[:planted]).mean()
    false = count - planted - len(np.unique(groups[:-planted]))
    kind = "alike" if alike else "distinct"
    return f"{count:,} {kind}: {seconds:.1f} CPU s, {peak / 1e6:.0f} MB, {found:.1%} found, {false} false joins"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="+")
    for count in parser.parse_args().counts:
        for alike in (False, True):
            print(measure(count, alike), flush=True)
