"""The learner that stands for a caller's own module."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import attrs

from ensemblekit.contracts.coding import DataInfo
from ensemblekit.contracts.component import Index, component, evolve
from ensemblekit.contracts.learner import Learner
from ensemblekit.recipe.options import UNSAVED

if TYPE_CHECKING:
    from torch import nn


@component
class OwnModule(Learner):
    """Stands in a recipe for a module, a class or a factory that a Python program gave. `fit` sets its options.

    weights: what a member does with the module's: "own" keeps them, "fresh" resets them, "backbone" keeps all but the
        last linear layer's, and "drawn" draws anew those that are a random draw.
    place: its number among the learners that were given.
    types: those of its inputs.
    exclusive, regression: the target is one class, or amounts alone.
    offset, scale: by which those amounts are standardised.
    double: its weights are float64.
    """

    name = "module"
    several_inputs = own_precision = True

    source: Any = attrs.field(default=None, eq=False, repr=False, metadata=UNSAVED)
    weights: Literal["auto", "own", "fresh", "backbone", "drawn"] = "auto"
    place: Index = 0
    types: dict[str, str] = attrs.Factory(dict)
    exclusive: bool = True
    regression: bool = False
    offset: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    double: bool = False

    def settle(self, data: DataInfo) -> OwnModule:
        import torch

        from ensemblekit.contracts.inputs import named_tensors

        example = named_tensors(data.preprocessing(data.preprocessing.example()))
        offset, scale = data.task.units or ((), ())
        return evolve(
            self,
            types={path: str(tensor.dtype).removeprefix("torch.") for path, tensor in example.items()},
            exclusive=data.task.exclusive,
            regression=bool(scale),
            offset=offset,
            scale=scale,
            double=torch.get_default_dtype() == torch.float64,
        )

    def build(self, input_shape: Any, outputs: int) -> nn.Module:
        from ensemblekit.model.own_modules.adapter import adapted
        from ensemblekit.model.own_modules.first_weights import start_weights
        from ensemblekit.model.own_modules.making import make_module

        module = make_module(self.source, input_shape, outputs, double=self.double)
        start_weights(module, self.weights, 1 if self.exclusive and outputs == 2 else None, outputs)
        return adapted(
            module,
            input_shape,
            outputs,
            types=self.types,
            exclusive=self.exclusive,
            units=(self.offset, self.scale) if self.regression else None,
            double=self.double,
        )

    def __getstate__(self) -> dict[str, Any]:
        """A trained ensemble has its modules, and a factory such as a lambda would not pickle."""
        return vars(self) | {"source": None}
