"""A model's safetensors file, by the names that each family stores its layers under."""

from collections.abc import Iterable

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ensemblekit import UsageError
from ensemblekit_pretrained.adapters import Adapted
from ensemblekit_pretrained.hub import model_file

_BERT = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "up": "intermediate.dense",
    "down": "output.dense",
    "norm1": "attention.output.LayerNorm",
    "norm2": "output.LayerNorm",
}
_DISTILBERT = {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "mix": "attention.out_lin",
    "up": "ffn.lin1",
    "down": "ffn.lin2",
    "norm1": "sa_layer_norm",
    "norm2": "output_layer_norm",
}
_VIT = _BERT | {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
}
_DINOV2 = _VIT | {
    "up": "mlp.fc1",
    "down": "mlp.fc2",
    "norm1": "norm1",
    "norm2": "norm2",
    "scale1": "layer_scale1.lambda1",
    "scale2": "layer_scale2.lambda1",
}
_LAYERS = {"distilbert": _DISTILBERT, "vit": _VIT, "dinov2": _DINOV2}


class StoredWeights:
    """Reads a tensor when it is asked for."""

    def __init__(self, model: str, family: str) -> None:
        self._path, self._family = model_file(model, "model.safetensors"), family
        try:
            self._file = safe_open(self._path, "pt")
        except SafetensorError as error:
            raise UsageError(f"{self._path} cannot be read: {error}") from None
        # A model with a head has its encoder under a prefix, and the first BERTs call a norm's tensors gamma and beta.
        prefix = f"{family.removeprefix('xlm-')}."
        self._stored = {
            name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): name
            for name in self._file.keys()  # noqa: SIM118
        }

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._stored:
            raise UsageError(f"{self._path} has no tensor {name}, which a model of the type {self._family} needs.")
        tensor: Tensor = self._file.get_tensor(self._stored[name])
        return tensor.float()

    def fill(self, part: nn.Module | Tensor, name: str) -> None:
        if isinstance(part, nn.Module):
            for key, tensor in (part.frozen if isinstance(part, Adapted) else part).state_dict().items():
                if tensor.is_floating_point():
                    self.fill(tensor, f"{name}.{key}")
            return
        if (stored := self[name]).shape != part.shape:
            raise UsageError(f"{name} in {self._path} has shape {tuple(stored.shape)}, unlike its config.json says.")
        part.detach().copy_(stored)

    def fill_blocks(self, blocks: Iterable[nn.Module], first: int) -> None:
        stack = "transformer" if self._family == "distilbert" else "encoder"
        for number, block in enumerate(blocks, first):
            for own, name in _LAYERS.get(self._family, _BERT).items():
                self.fill(getattr(block, own), f"{stack}.layer.{number}.{name}")
