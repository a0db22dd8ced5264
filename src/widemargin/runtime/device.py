"""A PyTorch device: opening it, its free memory, and copies to and from it."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from widemargin.runtime.arrays import Array
from widemargin.runtime.extras import require
from widemargin.runtime.memory import MEGABYTE, memory_budget

Tensor: TypeAlias = Any
DEVICE_NAMES = r"cpu|cuda(:\d+)?|torch:cpu"  # the last runs the GPU's code on the CPU, to test it


class NoDeviceError(RuntimeError):
    """The GPU that was asked for is not there."""


class Device:
    """This is the only place that imports PyTorch. It changes none of PyTorch's settings."""

    def __init__(self, name: str, megabytes: float | None = None) -> None:
        """A job takes no more than `megabytes` for its rows, its tiles or its cache."""
        self.torch = torch = require("torch", "gpu")
        self.is_cuda = name.startswith("cuda")
        self.place = torch.device(name.removeprefix("torch:"))
        self._limit = np.inf if megabytes is None else megabytes * MEGABYTE
        if not self.is_cuda:
            return
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if int(name.partition(":")[2] or 0) >= count:
            found = f"only {count}" if count else "no GPU"
            raise NoDeviceError(f"device={name!r} needs a CUDA GPU, and PyTorch finds {found}.")
        if self.place.index is None:  # other threads have their own current device
            self.place = torch.device("cuda", torch.cuda.current_device())

    def free_bytes(self) -> int:
        free, cuda = memory_budget(None), self.torch.cuda
        if self.is_cuda:
            idle = cuda.memory_reserved(self.place) - cuda.memory_allocated(self.place)
            free = cuda.mem_get_info(self.place)[0] + idle
        return int(min(free, self._limit))

    def zeros(self, shape: tuple[int, ...]) -> Tensor:
        return self.torch.zeros(shape, dtype=self.torch.float64, device=self.place)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        kind = getattr(self.torch, np.dtype(dtype).name)
        return self.torch.empty(shape, dtype=kind, device=self.place)

    def upload(self, array: Array) -> Tensor:
        """It does not wait for earlier work on the device."""
        tensor = self.torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return tensor.to(self.place, non_blocking=True, copy=True)

    def download(self, tensor: Tensor) -> Array:
        """Into page-locked memory, which is several times as fast and which PyTorch reuses."""
        host = self.torch.empty(
            tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=self.is_cuda
        )
        return host.copy_(tensor).numpy()


def from_tensor(value: Any) -> Any:
    """A tensor as an array or a CSR matrix, and anything else as it is."""
    if not hasattr(value, "is_cuda"):
        return value
    tensor = value.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16
        tensor = tensor.float()
    if "sparse" not in str(tensor.layout):
        return tensor.numpy()
    tensor = tensor.to_sparse_coo().coalesce()
    return sparse.csr_array((tensor.values().numpy(), tensor.indices().numpy()), tensor.shape)
