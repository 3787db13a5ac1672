"""The OpenCL device: the same problems and reduced views, tiled for a GPU."""

try:
    import pyopencl  # noqa: F401
except ImportError as error:
    raise ImportError(
        "device='opencl' needs pyopencl: run pip install '.[opencl]' in a clone of dwplan"
    ) from error

from dwplan.opencl.arrays import is_device_array as is_device_array
from dwplan.opencl.device import default_queue
from dwplan.opencl.gather import im2col as im2col
from dwplan.opencl.gather import indirection_table as indirection_table
from dwplan.opencl.layer import DeviceLayer as DeviceLayer
from dwplan.opencl.layer import check as check

__all__ = ["default_queue"]  # the other names are for dwplan.plans
