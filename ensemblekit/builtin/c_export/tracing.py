"""From an ensemble to a program."""

import copy
import traceback

import torch
from torch import Tensor, nn

from ensemblekit import Ensemble, UsageError, run_model
from ensemblekit.builtin.c_export.fusion import fuse
from ensemblekit.builtin.c_export.operations import UnsupportedError
from ensemblekit.builtin.c_export.program import Program, View
from ensemblekit.builtin.c_export.recording import Recorder, ValueGuard

_MOST_WEIGHTS = 4_000_000


def plain_copy(ensemble: Ensemble) -> Ensemble:
    """On the CPU and in eval mode. Raises UsageError if its input or its size rules a C file out."""
    example = ensemble.preprocessing.example()
    if not isinstance(example, Tensor):
        raise _refusal(f"it takes several inputs ({', '.join(example)}), and a C file takes one array")
    if example.dtype != torch.uint8 and not example.is_floating_point():
        raise _refusal("it takes whole numbers such as ids, and a C file takes bytes or floats")
    if (weights := sum(own.numel() for own in (*ensemble.parameters(), *ensemble.buffers()))) > _MOST_WEIGHTS:
        raise _refusal(f"it has {weights:,} weights, and a C file holds at most {_MOST_WEIGHTS:,}")
    return copy.deepcopy(ensemble).cpu().eval()


def answers_of(ensemble: Ensemble, outputs: Tensor) -> Tensor:
    """From members' outputs (N, B, K) to probabilities, or to values and then any deviations, (B, A)."""
    named = ensemble.coding.task.exported(ensemble.aggregator(outputs), ensemble.temperature)
    parts = [part.reshape(outputs.shape[1], -1) for part in named.values()]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


@torch.no_grad()
def trace(ensemble: Ensemble) -> Program:
    """Raises UsageError, which names the cause, if the ensemble does what no step can."""
    try:
        return _record(ensemble)
    except UnsupportedError as error:
        raise _refusal(f"{_culprit(ensemble, error)} uses {error}") from None


def _record(ensemble: Ensemble) -> Program:
    recorder, task, example = Recorder(), ensemble.coding.task, ensemble.preprocessing.example()
    assert isinstance(example, Tensor)
    row = example[:1].clone()
    given = View.of(recorder.bind(row, "input"), row)
    with ValueGuard(recorder), recorder:
        inputs = ensemble.model_inputs(row)
    preprocessing, models, sizes = recorder.take_steps(), [], []
    for model in ensemble.models:
        with recorder.private():
            with ValueGuard(recorder), recorder:
                own = run_model(model, inputs)
            sizes.append(recorder.store(own, "output").size)
        models.append(recorder.take_steps())

    outputs = torch.zeros(ensemble.coding.members, 1, ensemble.coding.width)
    recorder.bind(outputs, "outputs")
    with ValueGuard(recorder), recorder:
        answers = answers_of(ensemble, outputs)
        shifted = task.shifted(answers, ensemble.decision_shift) if task.exclusive else answers
    stored = recorder.store(answers, "answers")
    decision = stored if shifted is answers else recorder.store(shifted, "decision")
    program = Program(
        input=given,
        eight_bit=row.dtype == torch.uint8,
        preprocessing=preprocessing,
        models=models,
        output_sizes=sizes,
        aggregation=recorder.take_steps(),
        answers=stored,
        decision=decision if task.exclusive else None,
    )
    fuse(program)
    return program


def _culprit(ensemble: Ensemble, error: Exception) -> str:
    """The innermost module that was running."""
    names = {id(module): name for name, module in ensemble.named_modules() if name}
    running = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    known = [own for own in running if isinstance(own, nn.Module) and id(own) in names]
    if not known:
        return "it"
    pairs = zip(ensemble.learners, ensemble.models, strict=True)
    owner = next((f" of the learner {learner.label}" for learner, model in pairs if model in known), "")
    return f"{names[id(known[-1])]} ({type(known[-1]).__name__}){owner}"


def _refusal(cause: str) -> UsageError:
    return UsageError(f"the model cannot be written as C: {cause}. An .onnx file holds more kinds of model.")
