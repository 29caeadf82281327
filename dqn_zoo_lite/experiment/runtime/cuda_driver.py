"""A GPU's free memory according to the CUDA driver. JAX reports only this process's allocations."""

import ctypes


def get_free_memory(ordinal: int) -> int | None:
    """Returns the free bytes of a GPU, or None without a working CUDA driver.

    Args:
      ordinal: the GPU's index among those visible to this process. NVML and nvidia-smi number
        GPUs differently, so they cannot be used.
    """
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, context = ctypes.c_int(), ctypes.c_void_p()
    free_bytes, total_bytes = ctypes.c_size_t(), ctypes.c_size_t()
    # Each function returns 0 on success. The primary context is the one that JAX uses.
    if (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.pointer(device), ordinal)
        or driver.cuDevicePrimaryCtxRetain(ctypes.pointer(context), device)
    ):
        return None
    if not (status := driver.cuCtxPushCurrent_v2(context)):
        status = driver.cuMemGetInfo_v2(ctypes.pointer(free_bytes), ctypes.pointer(total_bytes))
        driver.cuCtxPopCurrent_v2(ctypes.pointer(context))
    driver.cuDevicePrimaryCtxRelease_v2(device)
    return None if status else free_bytes.value
