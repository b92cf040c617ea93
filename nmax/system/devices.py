"""The devices of this process and of its peers, and how arrays are spread over them."""

import functools
import glob
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from nmax.system.errors import UserError, first_line

CPU_INFO = Path("/proc/cpuinfo")


@functools.cache
def mesh(local: bool = False) -> Mesh:
    """Every device, or those of this host, along one axis that splits the batch."""
    return Mesh(np.array(jax.local_devices() if local else jax.devices()), ("data",), axis_types=(AxisType.Auto,))


def replicated(over: Mesh) -> NamedSharding:
    return NamedSharding(over, PartitionSpec())


def split(over: Mesh, axis: int = 0) -> NamedSharding:
    return NamedSharding(over, PartitionSpec(*[None] * axis, "data"))


def replicate(tree: Any, over: Mesh) -> Any:
    """Host arrays on each device. A CPU may share their memory, so copy first what will be changed or donated."""
    return jax.tree.map(lambda x: place(np.asarray(x), replicated(over)), tree)


def place(x: np.ndarray, sharding: NamedSharding, read: Callable[[np.ndarray], np.ndarray] = np.asarray) -> jax.Array:
    """Spread `read(x)` over the devices. Each host reads only the parts that its own devices hold."""
    parts = sharding.addressable_devices_indices_map(x.shape)
    shards = [jax.device_put(read(x[index or ()]), device) for device, index in parts.items()]
    return jax.make_array_from_single_device_arrays(x.shape + shards[0].shape[x.ndim :], sharding, shards)


def names() -> list[str]:
    return [f"{device.device_kind}:{device.id}" for device in jax.devices()]


def label() -> str:
    count, kind = jax.device_count(), jax.devices()[0].device_kind
    return kind if count == 1 else f"{count} x {kind}"


@functools.cache
def cpu_features() -> frozenset[str]:
    lines = CPU_INFO.read_text().splitlines() if CPU_INFO.exists() else []
    return frozenset(word for line in lines if line.startswith(("flags", "Features")) for word in line.split())


def cores() -> int:
    """How many this process may use: under Slurm or `taskset`, fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def spare_memory() -> int:
    """How many bytes a data set may take on an accelerator. A CPU reads the cache where it is."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    return int(statistics.get("bytes_limit", 0)) // 4 if jax.default_backend() != "cpu" else 0


def unused_accelerator() -> str | None:
    """A warning, if this machine has an accelerator that JAX is not going to use."""
    if jax.default_backend() != "cpu" or os.environ.get("JAX_PLATFORMS") == "cpu":
        return None
    for extra, pattern in {"cuda": "/dev/nvidia[0-9]*", "tpu": "/dev/accel[0-9]*"}.items():
        if glob.glob(pattern) or (extra == "tpu" and os.environ.get("TPU_ACCELERATOR_TYPE")):
            return (
                f"This machine has an accelerator, but JAX will use the CPU. Install nmax with the extra {extra!r}, "
                "and close any other process that holds the device."
            )
    return None


def join_hosts() -> None:
    """Start `jax.distributed`: from `NMAX_COORDINATOR` and its companions, or as a TPU pod or Slurm describes it."""
    if jax.distributed.is_initialized():
        return
    try:
        options: dict[str, Any] = {}
        if address := os.environ.get("NMAX_COORDINATOR"):
            count, rank = (int(os.environ[name]) for name in ("NMAX_PROCESSES", "NMAX_RANK"))
            options = {"num_processes": count, "process_id": rank, "cluster_detection_method": "deactivate"}
        address = address or os.environ.get("JAX_COORDINATOR_ADDRESS") or _detected_coordinator()
        # Unless it is given an address, the coordinator listens on every interface.
        bound = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address)
        jax.distributed.initialize(address, coordinator_bind_address=bound, **options)
    except (KeyError, ValueError, RuntimeError) as error:
        raise UserError(
            f"--distributed could not join the other hosts ({first_line(error)}). Outside a TPU pod or Slurm, "
            "set NMAX_COORDINATOR (host:port), NMAX_PROCESSES and NMAX_RANK."
        ) from error


def _detected_coordinator() -> str | None:
    """The address that JAX would work out for itself. It has no public way to ask."""
    from jax._src.clusters import ClusterEnv

    return ClusterEnv.auto_detect_unset_distributed_params(None, None, None, None, None, 300)[0]


def is_leader() -> bool:
    """Whether this is the process that writes."""
    return jax.process_index() == 0


def agree(*values: float) -> list[float]:
    """The greatest of each value over all processes, so that they all take the same turn."""
    if jax.process_count() == 1:
        return list(values)
    from jax.experimental import multihost_utils

    return list(multihost_utils.process_allgather(np.array(values, np.float32)).max(0).tolist())
