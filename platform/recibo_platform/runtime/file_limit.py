"""The limit on a process's open file descriptors."""

import contextlib
import resource


def raise_open_file_limit() -> None:
    """Raise the soft limit, which is often 1,024, to the hard limit. Each connection needs one descriptor."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports an infinite hard limit, but rejects a soft limit above its `OPEN_MAX` of 10,240.
    for soft_limit in (hard_limit, 10_240):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
            return
