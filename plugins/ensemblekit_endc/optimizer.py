"""The optimizer `rotated_adam`."""

from typing import Any

from ensemblekit import Count, Optimizer, Positive, Share, component


@component
class RotatedAdam(Optimizer):
    """AdamW in the eigenbasis of the gradients' covariance, as in SOAP (Vyas et al., 2024), for very small models.

    Each row of a weight tensor has a whole covariance matrix. In `shared_chains`, a row is all of one chain's weights.

    every: the steps from one eigenbasis to the next. Each is found on the CPU. Until the first, it is plain AdamW.
    """

    name = "rotated_adam"

    lr: Positive = 0.03
    beta1: Share = 0.9
    beta2: Share = 0.995
    every: Count = 100

    def build(self, groups: list[dict[str, Any]]) -> Any:
        from ensemblekit_endc.rotation import RotatedStepper

        return RotatedStepper(groups, self.beta1, self.beta2, self.weight_decay, self.every)
