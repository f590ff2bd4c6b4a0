"""FDL's figures in the report."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ensemblekit import Figure, component

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas
    from torch import Tensor

    from ensemblekit import RunView

_LAYERS, _CHANNELS = 3, 12


@component
class LossCurves(Figure):
    """The paper's three losses, on one logarithmic axis."""

    name = "fdl_losses"
    title = "FDL's three losses"
    inches = (5.5, 4.8)

    def applies(self, run: RunView) -> bool:
        return bool(run.curve("feature_difference")[0])

    def draw(self, run: RunView, canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="epoch", yscale="log")
        for objective, sign in (("task", 1), ("similarity", 1), ("feature_difference", -1)):
            epochs, losses = run.curve(objective)
            axes.plot(epochs, [sign * loss for loss in losses], marker=".", label=objective.replace("_", " "))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelleft=False)
        axes.locator_params(axis="x", integer=True)
        axes.legend(frameon=False)


@component
class DifferenceMaps(Figure):
    """Where the members' first convolutions differ on one test image, channel by channel."""

    name = "fdl_difference_maps"
    title = "Feature difference per channel, on one test image"
    inches = (11.5, 3.2)

    def applies(self, run: RunView) -> bool:
        return LossCurves().applies(run) and run.tested and bool(_difference_maps(run))

    def draw(self, run: RunView, canvas: Canvas) -> None:
        import torch

        maps = _difference_maps(run)
        for axes, (name, channels) in zip(canvas.subplots(len(maps), squeeze=False)[:, 0], maps.items(), strict=True):
            gap = torch.full((channels.shape[1], 1), torch.nan)
            strip = torch.cat([part for channel in channels for part in (channel, gap)], 1)
            axes.imshow(strip.numpy(), cmap="magma", interpolation="nearest")
            axes.set_title(name, loc="left")
            axes.axis("off")


def _difference_maps(run: RunView) -> dict[str, Tensor]:
    """By layer, the root mean squared difference over pairs, (channels, H, W)."""
    from ensemblekit import take_rows

    features = run.ensemble.features(take_rows(run.sample_inputs, slice(1)), run.recipe["method"].get("layers", ()))
    planes = {name: stacked for name, stacked in features.items() if stacked.dim() == 5}
    return {name: (2 * stacked[:, 0, :_CHANNELS].var(0)).sqrt() for name, stacked in list(planes.items())[:_LAYERS]}
