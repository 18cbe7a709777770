"""tarn's memory resources, for Python.

The modules `tarn.torch`, `tarn.cupy` and `tarn.numba` each have an `install()` that makes their
library allocate from the registry's resources.
"""

from ._errors import (
    CorruptError,
    DriverError,
    Error,
    FileError,
    InvalidError,
    LimitError,
    NoDeviceError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._leaks import Leak, LeakError, check_leaks, label
from ._library import version
from ._registry import (
    get_pinned_resource,
    get_resource,
    resume,
    set_pinned_resource,
    set_resource,
    stats,
    suspend,
    trim,
    use_resource,
)
from ._resource import (
    HOST,
    Buffer,
    Resource,
    Stats,
    SuspendReport,
    current_device,
    device_count,
    parse_size,
)

__version__ = version()

__all__ = [
    "HOST",
    "Buffer",
    "CorruptError",
    "DriverError",
    "Error",
    "FileError",
    "InvalidError",
    "Leak",
    "LeakError",
    "LimitError",
    "NoDeviceError",
    "OutOfMemoryError",
    "Resource",
    "Stats",
    "SuspendReport",
    "UnsupportedError",
    "check_leaks",
    "current_device",
    "device_count",
    "get_pinned_resource",
    "get_resource",
    "label",
    "parse_size",
    "resume",
    "set_pinned_resource",
    "set_resource",
    "stats",
    "suspend",
    "trim",
    "use_resource",
]
