"""What the fork server of `workers` loads, once for all workers."""

import importlib
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
importlib.import_module("cmdrift_worker.live.app")
importlib.import_module("cmdrift_worker.live.lifecycle")
importlib.import_module("cmdrift.precompile").compile_kernels()
# It would only run the method again, in each worker.
importlib.import_module("cmdrift.precompile").compile_kernels = lambda: None
