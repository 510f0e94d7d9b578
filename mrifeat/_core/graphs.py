"""A training step's two passes as one CUDA graph. A small network otherwise waits for the host to launch kernels."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Replayed:
    """`loss_of`, recorded with its backward pass at the first call on CUDA, and replayed from then on.

    It takes tensors by name, of the same shapes in every call, and must neither read a value back nor send one from the
    host. On CUDA a call itself sets `model`'s gradients, and the backward pass of its result does nothing.
    """

    def __init__(self, loss_of: Callable[..., Tensor], model: nn.Module) -> None:
        self._loss_of, self._model = loss_of, model
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, **tensors: Tensor) -> Tensor:
        """The loss."""
        device = next(iter(tensors.values())).device
        if device.type != "cuda":
            return self._loss_of(**tensors)
        with torch.cuda.device(device):
            self._graph = self._graph or self._recorded(tensors)
            for name, tensor in tensors.items():
                self._inputs[name].copy_(tensor)
            self._graph.replay()
        for parameter, gradient in self._gradients:
            parameter.grad = gradient
        return self._loss.clone().requires_grad_()

    def _both_passes(self) -> Tensor:
        self._model.zero_grad()
        loss = self._loss_of(**self._inputs)
        loss.backward()
        return loss.detach()

    def _recorded(self, tensors: dict[str, Tensor]) -> torch.cuda.CUDAGraph:
        self._inputs = {name: tensor.clone() for name, tensor in tensors.items()}
        statistics = [buffer.clone() for buffer in self._model.buffers()]
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

        # A first pass does what cannot be recorded, such as choosing kernels. BatchNorm must not remember it.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._both_passes()
        torch.cuda.current_stream().wait_stream(stream)
        for buffer, before in zip(self._model.buffers(), statistics, strict=True):
            buffer.copy_(before)

        # In this mode the caller's other threads may go on using the GPU.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._loss = self._both_passes()
        self._gradients = [(parameter, parameter.grad) for parameter in self._model.parameters()]
        return graph
