"""One thread compiles at a time, and `fork` waits for it, so a child inherits nothing half done."""

import logging  # noqa: F401 (its own wait must come after this one, as compiling may log)
import os
import threading

compiling = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )
