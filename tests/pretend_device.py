"""An accelerator that any machine has. Its tensors say that they are on "meta", and keep real numbers on the CPU.

It holds code to an accelerator's rules: no operation mixes devices, there is no float64, as on MPS, and NumPy cannot
read its tensors. It counts every transfer. It shows nothing of CUDA's own branches, of autocast or of nccl.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

DEVICE = torch.device("meta")
_aten = torch.ops.aten
_TAKE_HOST_INDICES = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)
_WAIT = (_aten._local_scalar_dense, _aten.nonzero, _aten.equal)


class Resident(torch.Tensor):
    """Operations reach the mode below, which works on `numbers`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, numbers):
        layout = {"strides": numbers.stride(), "storage_offset": numbers.storage_offset(), "dtype": numbers.dtype}
        resident = torch.Tensor._make_wrapper_subclass(cls, numbers.shape, device=DEVICE, **layout)
        resident.numbers = numbers
        return resident

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        raise RuntimeError("a tensor has outlived the pretend device")

    def __repr__(self):
        return f"Resident({self.numbers})"

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        return nn.Parameter(twin, self.requires_grad) if isinstance(self, nn.Parameter) else twin

    def tolist(self):
        return self.cpu().tolist()


class Accelerator(TorchDispatchMode):
    """`transfers` lists the operations that moved numbers between host and device, or waited for it."""

    def __init__(self, lacking):
        super().__init__()
        self.transfers, self._lacking = [], lacking

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options, name = options or {}, operation.overloadpacket
        tensors = [own for own in pytree.tree_leaves((arguments, options)) if isinstance(own, torch.Tensor)]
        from_device = any(isinstance(own, Resident) for own in tensors)
        to_device = from_device if options.get("device") is None else options["device"] == DEVICE
        if not (from_device or to_device):
            return operation(*arguments, **options)
        if name in self._lacking:
            raise RuntimeError(f"{name} is not implemented for this device")

        from_host = any(not isinstance(own, Resident) and own.dim() for own in tensors)
        may_mix = name is _aten.copy_ or (name in _TAKE_HOST_INDICES and isinstance(arguments[0], Resident))
        if from_device and from_host and not may_mix:
            raise RuntimeError(f"{name} got tensors on two devices")
        if from_host or not to_device or name in _WAIT:
            self.transfers.append(str(name))

        plain, plain_options = pytree.tree_map_only(Resident, lambda own: own.numbers, (arguments, options))
        result = operation(*plain, **plain_options | ({"device": "cpu"} if options.get("device") else {}))
        if name is _aten.copy_:
            return arguments[0]
        if not to_device or result is None:
            return result
        if any(getattr(own, "dtype", None) == torch.float64 for own in pytree.tree_leaves(result)):
            raise TypeError(f"{name} gives float64, which this device lacks")
        return return_and_correct_aliasing(
            operation, arguments, options, pytree.tree_map_only(torch.Tensor, Resident, result)
        )


class _Literals(TorchFunctionMode):
    """torch builds tensors from Python's numbers below the dispatcher, where "meta" would drop them."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function is torch.tensor and options.get("device") == DEVICE:
            return torch.tensor(*arguments, **options | {"device": "cpu"}).to(DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(arguments[0], Resident):
            return torch.tensor(arguments[1], dtype=arguments[0].dtype).to(DEVICE)
        if function is torch.Tensor.__getitem__ and isinstance(arguments[0], Resident):
            index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            return function(arguments[0], tuple(torch.tensor(own) if isinstance(own, list) else own for own in index))
        return function(*arguments, **options)


@contextmanager
def pretend_device(lacking=()):
    """Inside, the device "auto" is this one. It raises for the `lacking` operations."""
    host, generator = torch.default_generator, torch.Generator
    streams = SimpleNamespace(
        manual_seed=host.manual_seed, get_rng_state=lambda _: host.get_state(), set_rng_state=lambda *_: None
    )

    class HostGenerator(generator):
        def __new__(cls, device="cpu"):
            return generator()

    with ExitStack() as stack:
        for module in ("engine.world", "runs.inference"):
            stack.enter_context(
                mock.patch(
                    f"ensemblekit.{module}.choose_device", lambda name: DEVICE if name == "auto" else torch.device(name)
                )
            )
        stack.enter_context(mock.patch("torch.get_device_module", return_value=streams))
        stack.enter_context(mock.patch("torch.Generator", HostGenerator))
        stack.enter_context(_Literals())
        yield stack.enter_context(Accelerator(lacking))
