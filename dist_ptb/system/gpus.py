"""Why TensorFlow cannot use this host's GPUs, which it does not say itself."""

import ctypes
import importlib.util
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path


def has_nvidia_device() -> bool:
    if any(Path(path).exists() for path in ("/dev/nvidiactl", "/dev/nvidia0", "/proc/driver/nvidia")):
        return True
    with suppress(OSError, subprocess.TimeoutExpired):
        if shutil.which("nvidia-smi"):
            return b"GPU " in subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10).stdout
    return False


def why_no_gpu() -> str:
    """The likely reason and its remedy, given that TensorFlow sees no GPU."""
    if not has_nvidia_device():
        return "This host has no NVIDIA device. A container needs NVIDIA's runtime, as with `docker run --gpus all`."
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible.split(",")[0].strip() in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides them all. Unset it."
    if not (importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cudnn")):
        return 'The CUDA libraries are missing. Install the gpu extra: `uv sync --extra gpu` or `pip install ".[gpu]"`.'
    try:
        code = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "The driver's libcuda.so.1 is missing. Install NVIDIA's driver, or add its folder to LD_LIBRARY_PATH."
    if code:
        return f"The driver fails with CUDA error {code}. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    return "TensorFlow rejects the GPU or its libraries. Set TF_CPP_MIN_LOG_LEVEL=0 to see its reason."
