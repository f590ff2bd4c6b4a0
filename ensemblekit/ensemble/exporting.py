"""An ensemble as one ONNX file."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ensemblekit.ensemble.model import Ensemble
from ensemblekit.errors import RunError, UsageError
from ensemblekit.extras import require
from ensemblekit.files import replacing
from ensemblekit.recipe.loading import PathName
from ensemblekit.seeds import generator

_INPUTS = {
    "images": (
        "Images (batch, height, width, channels), raw pixels, grey or RGB. Turn a photo upright, lay it on white, "
        "scale it (bicubic) until it covers the size, and cut that from the middle."
    ),
    "table": (
        "Rows (batch, columns). First (value - origin) / unit for each column in `numeric`, NaN if missing. Then, for "
        "each column in `categories`, the value's place in its list, or -1."
    ),
    "joined": "Rows (batch, numbers): the input of each of `parts`, flattened and laid end to end.",
}


def export(ensemble: Ensemble, path: PathName, sample: Tensor | None = None) -> None:
    """Write the file if onnxruntime gives the ensemble's answers on made-up rows and on `sample`, a prepared batch."""
    require("onnx", "onnx", "onnxscript", "onnxruntime")
    import onnx
    import onnxruntime

    ensemble = copy.deepcopy(ensemble).cpu().eval()
    if sum(tensor.nbytes for tensor in ensemble.state_dict().values()) > 2e9:
        raise UsageError("the model is larger than the 2 GB that one ONNX file can hold.")
    example = ensemble.preprocessing.example()
    with _quiet(), torch.no_grad():
        try:
            program = torch.onnx.export(
                ensemble,
                (example,),
                input_names=["input"],
                output_names=["probabilities" if ensemble.classes else "value"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise RunError(f"the model cannot be turned into ONNX: {str(error.__cause__ or error)[:500]}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with paths of the exporting machine.
    onnx.helper.set_model_props(model, _metadata(ensemble))
    content = model.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    made_up = torch.randint(256 if example.dtype == torch.uint8 else 2, (5, *example.shape[1:]), generator=generator(0))
    for rows in (made_up, made_up[:1], *([] if sample is None else [sample])):
        rows = rows.to(example.dtype)
        with torch.no_grad():
            wanted = ensemble(rows).numpy()
        (found,) = session.run(None, {"input": rows.numpy()})
        if found.shape != wanted.shape or not np.allclose(found, wanted, 1e-3, 1e-3 * ensemble.target_scale.item()):
            raise RunError(f"onnxruntime's answers differ from the model's, so {path} was not written.")
    with replacing(Path(path)) as partial:
        partial.write_bytes(content)


def _metadata(ensemble: Ensemble) -> dict[str, str]:
    preprocessing = ensemble.preprocessing
    return {
        "classes": json.dumps(ensemble.classes),
        "class_names": json.dumps(ensemble.class_names),
        "input": _INPUTS.get(preprocessing.kind, "Rows of raw numbers, as in training."),
        "preprocessing": json.dumps(preprocessing.description()),
    }


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
