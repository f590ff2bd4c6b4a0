"""LoRA (Hu et al., 2022): a frozen linear layer plus a product of low rank."""

import torch
from torch import Tensor, nn


class Adapted(nn.Module):
    """It starts equal to the `frozen` layer."""

    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, rank, bias=False)
        self.up = nn.Linear(rank, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    @property
    def weight(self) -> Tensor:
        return torch.addmm(self.frozen.weight, self.up.weight, self.down.weight)

    @property
    def bias(self) -> Tensor:
        return self.frozen.bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.frozen(inputs) + self.up(self.down(inputs))
        return outputs


def adapt(blocks: nn.Module, rank: int) -> None:
    """Freezes the blocks, and gives each of their linear layers an adapter."""
    for parent in list(blocks.requires_grad_(False).modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, nn.Linear):
                setattr(parent, name, Adapted(layer, rank))
