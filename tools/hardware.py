"""The processor's name, for tables of timings."""

import platform
import re
from pathlib import Path

from crash_tf.core.parallel import get_core_count


def get_processor_name() -> str:
    """On Linux, `platform` gives only the instruction set."""
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"^model name\s*: (.+)$", cpuinfo.read_text(), re.M) if cpuinfo.exists() else None
    return f"{match[1] if match else platform.processor() or platform.machine()}, {get_core_count()} cores"
