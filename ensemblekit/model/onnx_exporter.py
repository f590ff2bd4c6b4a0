"""The exporter `onnx`, which needs no torch until it writes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ensemblekit.contracts.component import component
from ensemblekit.contracts.exporter import Exporter

if TYPE_CHECKING:
    from pathlib import Path

    from ensemblekit.contracts.inputs import Inputs


@component
class OnnxExporter(Exporter):
    """One ONNX file for any batch size, checked against onnxruntime.

    coverage: also give sets or intervals that hold the truth this often.
    novelty: also give each row's novelty. The file then holds means of the training rows' features.
    """

    name = "onnx"

    coverage: float | None = None
    novelty: bool = False

    def write(self, ensemble: Any, path: Path, sample: Inputs | None) -> list[str]:
        from ensemblekit.model.onnx_export import write_onnx

        write_onnx(ensemble, path, sample, coverage=self.coverage, novelty=self.novelty)
        return ["onnxruntime gives the same answers as the model."]
