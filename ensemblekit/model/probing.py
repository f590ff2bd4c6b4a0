"""Made-up rows, by whose outputs a change in a module's or a plugin's code is noticed."""

import math

import torch
from torch import Tensor

from ensemblekit.contracts.inputs import Inputs, map_inputs, move_inputs, take_rows
from ensemblekit.contracts.seeds import seeded
from ensemblekit.model.backends.loop import LoopGroup
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.modes import evaluating


def probe_inputs(ensemble: Ensemble) -> Inputs:
    """Four rows as the models take them. They hold nothing of the data."""

    def varied(tensor: Tensor) -> Tensor:
        places = torch.arange(2 * tensor.numel(), dtype=torch.float64).view(4, *tensor.shape[1:])
        noise = (places.square() * math.sqrt(2)).frac().float().to(tensor.device)  # The same under any torch.
        tensor = torch.cat([tensor, tensor])
        if tensor.dtype == torch.uint8:
            return (255 * noise).byte()
        return tensor + noise if tensor.is_floating_point() else tensor

    with torch.no_grad():
        preprocessed = ensemble.preprocessing(move_inputs(ensemble.preprocessing.example(), ensemble.device))
        return ensemble.through_trunks(map_inputs(varied, preprocessed))


def probe_outputs(ensemble: Ensemble) -> dict[str, Tensor]:
    """Those of the "members" (N, 4, K), and the "aggregator"'s scores."""
    with evaluating([ensemble]), seeded("probe"):
        outputs = LoopGroup(list(ensemble.models)).forward(take_rows(probe_inputs(ensemble), None))
        return {"members": outputs, "aggregator": ensemble.aggregator(outputs)}


def agree(found: Tensor, stored: Tensor) -> bool:
    """To within what processors and versions of torch differ by."""
    if found.shape != stored.shape:
        return False
    size = stored.nan_to_num(0, 0, 0).abs().max().item() if stored.numel() else 0
    return torch.allclose(found.to(stored), stored, rtol=0, atol=1e-3 * size + 1e-6, equal_nan=True)
