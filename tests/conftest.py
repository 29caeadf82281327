"""JAX's settings for the tests. They are environment variables, so commands inherit them."""

import os
import tempfile

for name, value in {
    "JAX_COMPILATION_CACHE_DIR": f"{tempfile.gettempdir()}/dqn_zoo_lite_tests_{os.getuid()}",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # GPUs round more by default.
    "JAX_NUM_CPU_DEVICES": "2",  # The second plays the host of --replay_device=host.
    "XLA_FLAGS": "--xla_backend_optimization_level=0",  # Tiny runs spend their time compiling.
}.items():
    os.environ.setdefault(name, value)
