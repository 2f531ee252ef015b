"""A module's gradient as one vector, which processes can average in one message."""

import torch
from torch import Tensor


def compute_gradient(loss: Tensor, module: torch.nn.Module) -> Tensor:
    """Return the gradient of `loss`. It is zero for a parameter that `loss` does not use."""
    module.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    parts = (torch.zeros_like(x) if x.grad is None else x.grad for x in _list_trained(module))
    return torch.cat([part.flatten() for part in parts])


def set_gradient(module: torch.nn.Module, gradient: Tensor) -> None:
    parameters = _list_trained(module)
    parts = gradient.split([parameter.numel() for parameter in parameters])  # type: ignore[no-untyped-call]
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))


def _list_trained(module: torch.nn.Module) -> list[torch.nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]
