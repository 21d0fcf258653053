"""The memory that this process may use: the machine's, or less in a container."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def _control_group_limits() -> Iterator[int]:
    """Those of this process's group, and of every group above it."""
    groups = ["/"]
    with suppress(OSError):
        groups += [line.split(":", 2)[2] for line in Path("/proc/self/cgroup").read_text().splitlines()]
    for group in {each for name in groups for each in (PurePosixPath(name), *PurePosixPath(name).parents)}:
        for limit in (f"/sys/fs/cgroup{group}/memory.max", f"/sys/fs/cgroup/memory{group}/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                yield int(Path(limit).read_text())


def total_bytes() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *_control_group_limits()])
