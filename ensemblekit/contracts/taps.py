"""Reading the outputs of members' inner layers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial

from torch import Tensor, nn

from ensemblekit.contracts.errors import UsageError, suggest

# By layer name, for each time that the layer ran, every member's output.
Features = dict[str, list[Sequence[Tensor]]]

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Taps:
    """The layers that a phase's objectives read, each request a list of name patterns.

    An empty request means every convolution, or every linear layer where there is no convolution.
    """

    def __init__(self, member: nn.Module, requests: Iterable[Sequence[str]]) -> None:
        self._names = {tuple(patterns): _find_layers(member, patterns) for patterns in requests}
        self.layers = list(dict.fromkeys(name for names in self._names.values() for name in names))
        self._safe: set[nn.Module] = set()

    def __bool__(self) -> bool:
        return bool(self.layers)

    def names(self, patterns: Sequence[str]) -> list[str]:
        if tuple(patterns) not in self._names:
            raise UsageError(f"an objective reads the layers {tuple(patterns)}, but its `taps` does not declare them.")
        return self._names[tuple(patterns)]

    @contextmanager
    def listening(self, members: Sequence[nn.Module]) -> Iterator[Features]:
        """Yields the features, which are filled in once the members have run inside the block.

        An in-place operation would overwrite a layer's output, so the network goes on with a copy. That stops for
        layers whose copy was seen to stay untouched in train mode.
        """
        heard: dict[str, list[list[Tensor]]] = {name: [[] for _ in members] for name in self.layers}
        passed_on: list[tuple[nn.Module, Tensor, int]] = []

        def listen(outputs: list[Tensor], layer: nn.Module, _: object, output: Tensor) -> Tensor:
            if not isinstance(output, Tensor):
                raise UsageError(f"a tapped {type(layer).__name__} gives a {type(output).__name__}, not a tensor.")
            outputs.append(output)
            onward = output if layer.training and layer in self._safe else output.clone()
            passed_on.append((layer, onward, onward._version))
            return onward

        features: Features = {}
        with ExitStack() as hooks:
            for name, by_member in heard.items():
                for member, outputs in zip(members, by_member, strict=True):
                    hooks.enter_context(_layer(member, name).register_forward_hook(partial(listen, outputs)))
            yield features

        overwritten = {layer for layer, onward, version in passed_on if onward._version != version}
        if any(layer.training for layer in overwritten & self._safe):
            raise UsageError(
                "a tapped layer's output is overwritten in some batches only; make that step out of place."
            )
        self._safe |= {layer for layer, _, _ in passed_on if layer.training} - overwritten
        for name, by_member in heard.items():
            if len({tuple(output.shape for output in outputs) for outputs in by_member}) > 1:
                raise UsageError(f"members' features at {name!r} differ in shape, so they cannot be compared.")
            features[name] = list(zip(*by_member, strict=True))


def _layer(member: nn.Module, name: str) -> nn.Module:
    try:
        return member.get_submodule(name)
    except AttributeError:
        raise UsageError(f"only some members have the layer {name!r}; features need one architecture.") from None


def _find_layers(member: nn.Module, patterns: Sequence[str]) -> list[str]:
    layers = dict(member.named_modules())
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in layers):
            raise UsageError(f"no layer matches {pattern!r}. {suggest(pattern, filter(None, layers))}")
    if patterns:
        return [name for name in layers if any(fnmatchcase(name, pattern) for pattern in patterns)]
    for kinds in (_CONVOLUTIONS, nn.Linear):
        if found := [name for name, layer in layers.items() if isinstance(layer, kinds)]:
            return found
    raise UsageError(f"{type(member).__name__} has no convolution or linear layer to tap; name the layers.")
