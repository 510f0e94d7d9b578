"""A GPU's rules without a GPU: tensors on the `meta` device have no values, so reading one back raises."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
# These raise on CUDA in deterministic mode.
_UNREPEATABLE = {aten.median.dim, aten.nanmedian.dim, aten.kthvalue.default, aten.grid_sampler_2d_backward.default}
_UNREPEATABLE |= {aten._adaptive_avg_pool2d_backward.default, aten.upsample_bicubic2d_backward.default}
_INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default}


class Accelerator(TorchDispatchMode):
    """Refuses what deterministic CUDA does and `meta` does not, and logs launches and whatever would wait."""

    def __init__(self):
        super().__init__()
        self.launches, self.waits = [], []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        on_host = [tensor for tensor in tensors if tensor.is_cpu and tensor.ndim]
        if function is aten._to_copy.default and on_host:
            if str(options.get("device")) == "meta" and not options.get("non_blocking"):
                self.waits.append("a blocking upload")
        elif any(tensor.is_meta for tensor in tensors):
            if function is aten._local_scalar_dense.default or str(options.get("device")) == "cpu":
                self.waits.append(f"{function} reads a value back")
            elif on_host and (function is aten.copy_.default or function in _INDEXING) and arguments[0].is_meta:
                self.waits.append(f"{function} uploads")
            elif on_host:
                raise RuntimeError(f"{function} got tensors on two devices")
            if function in _UNREPEATABLE:
                raise RuntimeError(f"{function} is not deterministic")
            if not function.is_view:
                self.launches.append(function)
        return function(*arguments, **options)
