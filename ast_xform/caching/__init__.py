"""Compiled code, kept on disk for later processes."""

import time

imported_at = time.time_ns()  # files of the compiler that change after this are not what is running
