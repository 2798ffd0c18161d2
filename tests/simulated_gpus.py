"""GPUs made of the CPU, so that the branches for CUDA run anywhere.

A tensor that is sent to `cuda:N` is copied, and its storage is marked. It then says that it is on that GPU, and an
operation that mixes devices raises, as it would there. This shows nothing of the backward pass's devices, nor of CUDA's
kernels, speed or memory.
"""

from types import SimpleNamespace

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# These take tensors from any device. Indexing takes them from the CPU too.
_ANYWHERE = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "backward"}
_INDEXING = {"__getitem__", "__setitem__"}


def tensors_in(values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor) and not is_fake(each) and not each.is_meta]


def gpu_of(tensor):
    return getattr(tensor.untyped_storage(), "gpu", None)


def marked(result, gpu):
    for tensor in tensors_in(result):
        tensor.untyped_storage().gpu = gpu
    return result


def named_gpu(device):
    """The index that a `device` argument names; None for any other kind of device."""
    if isinstance(device, int):
        return device
    return (torch.device(device).index or 0) if torch.device(device).type == "cuda" else None


class SimulatedGpus(TorchFunctionMode):
    def __init__(self, monkeypatch, *free):
        """`free` is each GPU's free bytes."""
        super().__init__()
        self.used = {}
        """By name, the GPUs that each operation has run on."""
        answers = {"is_available": True, "device_count": len(free), "is_bf16_supported": True, "empty_cache": None}
        answers |= {"current_device": 0, "memory_reserved": 0, "memory_allocated": 0, "get_device_capability": (9, 0)}
        answers |= dict.fromkeys(("set_device", "manual_seed_all", "synchronize", "is_current_stream_capturing"))
        answers["get_device_properties"] = SimpleNamespace(memory_clock_rate=2_619_000, memory_bus_width=5120)
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (free[named_gpu(gpu)], 2**37))
        monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # a mode holds for one thread

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if func is torch.device and isinstance(args[0], int):
            return torch.device("cuda", args[0])
        if name == "_parse_to" and args and isinstance(args[0], int):
            return func(torch.device("cuda", args[0]), *args[1:], **kwargs)
        tensors = tensors_in((args, kwargs))
        if name == "__get__":
            return self._property(func, args[0]) if tensors else func(*args)
        if name in ("to", "cpu") and tensors_in(args[0]):
            return self._moved(args[0], ("cpu",) if name == "cpu" else args[1:], kwargs)
        if name in ("pin_memory", "numpy", "__array__"):
            assert gpu_of(args[0]) is None, f"{name} needs a tensor on the CPU"
            return args[0] if name == "pin_memory" else func(*args, **kwargs)
        if name == "grad":
            gradients = func(*args, **kwargs)
            return tuple(marked(each, gpu_of(of)) for each, of in zip(gradients, tree_leaves(args[1]), strict=True))
        if (device := kwargs.get("device")) is not None and name != "_parse_to":
            gpu = named_gpu(device)
            return marked(func(*args, **kwargs | ({} if gpu is None else {"device": "cpu"})), gpu)
        if name == "_foreach_norm":  # torch groups its tensors by device in C++, which sees no marks
            return [marked(norm, gpu_of(of)) for norm, of in zip(func(*args, **kwargs), args[0], strict=True)]
        if name == "histc":  # the CPU's takes no integers
            args = (marked(args[0].float(), gpu_of(args[0])), *args[1:])
        if name in _ANYWHERE:
            return func(*args, **kwargs)
        # A scalar on the CPU goes with any device.
        places = {gpu_of(each) for each in tensors if each.dim() or gpu_of(each) is not None}
        if name in _INDEXING and tensors and gpu_of(args[0]) is not None:
            places.discard(None)
        if name.startswith(("_foreach_", "_fused_")):
            self.used.setdefault(name, set()).update(map(gpu_of, args[0]))
            return func(*args, **kwargs)
        if len(places) > 1:
            raise RuntimeError(f"{name} expected all tensors to be on the same device, but found {places}")
        if (gpu := next(iter(places), None)) is None:
            return func(*args, **kwargs)
        self.used.setdefault(name, set()).add(gpu)
        return marked(func(*args, **kwargs), gpu)

    def _property(self, getter, tensor):
        name, value, gpu = getattr(getter.__self__, "__name__", ""), getter(tensor), gpu_of(tensor)
        if gpu is None:
            return value
        return {"device": torch.device("cuda", gpu), "is_cuda": True, "is_cpu": False}.get(name, marked(value, gpu))

    def _moved(self, tensor, args, kwargs):
        gpu, dtype = gpu_of(tensor), tensor.dtype
        for target in (*args, kwargs.get("device"), kwargs.get("dtype")):
            if isinstance(target, Tensor):
                gpu, dtype = gpu_of(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif str(target) == "meta":
                return tensor.to(*args, **kwargs)
            elif target is not None and not isinstance(target, bool):
                gpu = named_gpu(target)
        return marked(tensor.to(dtype, copy=gpu != gpu_of(tensor) or kwargs.get("copy", False)), gpu)
