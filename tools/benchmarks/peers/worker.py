"""One contender of the benchmark, in a process of its own. It reads a job and then step counts, a JSON line each."""

import contextlib
import importlib
import importlib.metadata
import json
import math
import os
import resource
import sys
import time

if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print, too.
    framework, setting = sys.argv[1].split(":")
    started = time.perf_counter()
    contender = importlib.import_module(f"on_{framework}")
    run, parameters = contender.prepare(json.loads(input()), setting)
    run(2)
    version = importlib.metadata.version(framework if framework in ("torch", "keras") else "jax")
    print(
        json.dumps({"parameters": parameters, "start": time.perf_counter() - started, "version": version}), file=answers
    )
    with getattr(contender, "throughout", contextlib.nullcontext)():
        for line in sys.stdin:
            started = time.perf_counter()
            if not math.isfinite(run(int(line))):
                sys.exit("The loss is not finite.")
            seconds, memory = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(json.dumps({"step": seconds / int(line), "memory": memory}), file=answers)
