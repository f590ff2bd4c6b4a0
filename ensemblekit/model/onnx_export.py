"""An ensemble as one ONNX file."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from ensemblekit.contracts.errors import RunError, UsageError
from ensemblekit.contracts.extras import require
from ensemblekit.contracts.inputs import Inputs, map_inputs, named_tensors, tensors_of
from ensemblekit.contracts.seeds import generator
from ensemblekit.contracts.tasks.sets import probable
from ensemblekit.model.ensemble import Ensemble
from ensemblekit.model.files import replacing
from ensemblekit.model.novelty import Novelty


class _Flat(nn.Module):
    """Takes each tensor of a prepared batch as an argument, and gives the answers and any predicted deviation.

    With a conformal `bound` it also gives sets or intervals, and with a `novelty` that too.
    """

    def __init__(self, ensemble: Ensemble, bound: Tensor | None, novelty: Novelty | None) -> None:
        super().__init__()
        self.ensemble, self.bound, self.novelty = ensemble, bound, novelty
        self._form = ensemble.preprocessing.example()

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        ensemble, task, given = self.ensemble, self.ensemble.coding.task, iter(tensors)
        inputs, outputs = ensemble.plain_pass(map_inputs(lambda _: next(given), self._form))
        scores = ensemble.aggregator(outputs)
        named = task.exported(scores, ensemble.temperature)
        if self.novelty is not None:
            named["novelty"] = self.novelty.of(ensemble.hidden_features(inputs, self.novelty.models))
        if self.bound is not None:
            named[task.region_name] = ensemble.conformal.regions(
                task, outputs, scores, ensemble.temperature, self.bound
            )
        return named


def write_onnx(ensemble: Ensemble, path: Path, sample: Inputs | None, *, coverage: float | None, novelty: bool) -> None:
    """Write the file if onnxruntime gives the ensemble's answers on made-up rows and on `sample`, a prepared batch.

    coverage: adds the output `set` or `interval`, as `predict_set` or `predict_interval` gives it.
    novelty: adds that output, as `uncertainty` gives it.
    """
    require("onnx", "onnx", "onnxscript", "onnxruntime")
    import onnx

    ensemble = copy.deepcopy(ensemble).cpu().eval()
    if sum(tensor.nbytes for tensor in ensemble.state_dict().values()) > 2e9:
        raise UsageError("the model is larger than the 2 GB that one ONNX file can hold.")
    bound = None if coverage is None else ensemble.conformal.bound(coverage).clone()
    flat = _Flat(ensemble, bound, ensemble.novelty if novelty else None).eval()
    named = named_tensors(ensemble.preprocessing.example(), "input")
    names, example = [name.replace("/", ".") for name in named], tuple(named.values())
    batch = torch.export.Dim("batch")
    free = torch.export.Dim.AUTO if ensemble.preprocessing.free_axes else torch.export.Dim.STATIC
    with _quiet(), torch.no_grad():
        try:
            program = torch.onnx.export(
                flat,
                example,
                input_names=names,
                output_names=list(flat(*example)),
                dynamic_shapes=(tuple([batch] + [free] * (tensor.dim() - 1) for tensor in example),),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise RunError(f"the model cannot be turned into ONNX: {str(error.__cause__ or error)[:500]}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with paths of the exporting machine.
    onnx.helper.set_model_props(model, _metadata(ensemble) | ({} if coverage is None else {"coverage": str(coverage)}))
    content = model.SerializeToString()

    made_up = [_made_up(tensor) for tensor in example]
    trials = [made_up, [tensor[:1] for tensor in made_up]]
    if sample is not None:
        trials.append([own.to(tensor.dtype) for own, tensor in zip(tensors_of(sample), example, strict=True)])
    try:
        alike = _runs_alike(flat, content, [dict(zip(names, trial, strict=True)) for trial in trials])
    except Exception as error:  # onnxruntime's errors have no class in common.
        raise RunError(
            f"onnxruntime cannot run the model, so {path} was not written. Does a module fix the number of rows, as "
            f"len(x) does and x.shape[0] does not? {str(error)[:300]}"
        ) from error
    if not alike:
        raise RunError(f"onnxruntime's answers differ from the model's, so {path} was not written.")
    with replacing(path) as partial:
        partial.write_bytes(content)


def _made_up(example: Tensor) -> Tensor:
    if example.dtype != torch.uint8 and not example.is_floating_point():
        return example[:1].expand(5, *example.shape[1:]).contiguous()  # Not every number is a valid id or length.
    highest = 256 if example.dtype == torch.uint8 else 2
    return torch.randint(highest, (5, *example.shape[1:]), generator=generator(0)).to(example.dtype)


@torch.no_grad()
def _runs_alike(flat: _Flat, content: bytes, trials: list[dict[str, Tensor]]) -> bool:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    task, temperature = flat.ensemble.coding.task, flat.ensemble.temperature
    # Answers are compared by their distance from those for scores of 0, which hold any large offset.
    zeros, ones = (task.exported(torch.full((1, task.scores), score), temperature) for score in (0.0, 1.0))
    if not task.probabilistic:
        zeros[task.region_name], ones[task.region_name] = zeros["value"][..., None], ones["value"][..., None]
    for trial in trials:
        arrays, expected = session.run(None, {name: own.numpy() for name, own in trial.items()}), flat(*trial.values())
        found = dict(zip(expected, map(torch.from_numpy, arrays), strict=True))
        for name, wanted in expected.items():
            if found[name].shape != wanted.shape:
                return False
            if flat.bound is not None and wanted.dtype == torch.bool:
                # Rounding may put a class on either side of the threshold, so sets go by the file's probabilities.
                alike = found[name] == probable(found["probabilities"], flat.bound)
            elif name == "novelty":
                alike = (found[name] - wanted).abs() <= 0.01  # The share is steep where held-out rows lie close.
            else:
                unit = 1 if task.probabilistic else (ones[name] - zeros[name]).abs()
                alike = (found[name] - wanted).abs() <= 1e-3 * (unit + (wanted - zeros[name]).abs())
            if not alike.all():
                return False
    return True


def _metadata(ensemble: Ensemble) -> dict[str, str]:
    metadata = {
        "classes": json.dumps(ensemble.classes),
        "class_names": json.dumps(ensemble.class_names),
        "input": ensemble.preprocessing.input_rule,
        "preprocessing": json.dumps(ensemble.preprocessing.description()),
    }
    if ensemble.decision_shift.any():
        metadata["decision_shift"] = json.dumps(ensemble.decision_shift.tolist())
    return metadata


@contextmanager
def _quiet() -> Iterator[None]:
    with ExitStack() as levels, warnings.catch_warnings(action="ignore"):
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript")):
            levels.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
