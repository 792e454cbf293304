"""The CPU resources available to this process."""

import os


def count_usable_cores() -> int:
    """Count the cores in this process's affinity mask, which a container or `taskset` may restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
