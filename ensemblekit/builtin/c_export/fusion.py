"""Merging steps, so that few values are ever stored."""

from collections import Counter
from collections.abc import Callable

import torch

from ensemblekit.builtin.c_export.program import Buffer, Loop, Map, Program, Step, View, Window


def fuse(program: Program) -> None:
    """Changes the program's steps in place."""
    if len(program.models) == 1:  # It shares the preprocessed row with no other, so that need not be stored.
        program.models[0][:0] = program.preprocessing
        program.preprocessing.clear()
    _name_shared_buffers(program)
    for steps in program.functions:
        steps[:] = _needed(steps)
        for merge in (_absorb_maps, _map_on_reading, _stream_rows):
            steps[:] = _merged(steps, merge)


def _name_shared_buffers(program: Program) -> None:
    """What the preprocessing leaves for the models has to outlive it."""
    read = {view.buffer for steps in program.models for step in steps for view in step.reads()}
    shared = [buffer for buffer in dict.fromkeys(step.out.buffer for step in program.preprocessing) if buffer in read]
    for number, buffer in enumerate(shared):
        buffer.name = f"shared{number}"


def _needed(steps: list[Step]) -> list[Step]:
    kept: list[Step] = []
    read: set[Buffer] = set()
    for step in reversed(steps):
        if step.out.buffer.name or step.out.buffer in read:
            kept.append(step)
            read.update(view.buffer for view in step.reads())
    return kept[::-1]


def _merged(steps: list[Step], merge: Callable[[Step, Step], Step | None]) -> list[Step]:
    """Offers `merge` each step with the next, if nothing else writes or reads the first one's result."""
    uses = Counter(view.buffer for step in steps for view in (step.out, *step.reads()))
    result: list[Step] = []
    for step in steps:
        private = result and not result[-1].out.buffer.name and uses[result[-1].out.buffer] == 2
        if private and (both := merge(result[-1], step)):
            result[-1] = both
        else:
            result.append(step)
    return result


def _is_elementwise(step: Step) -> bool:
    return isinstance(step, Loop) and step.term == "{0}" and not step.reduction


def _absorb_maps(first: Step, second: Step) -> Step | None:
    if not (_is_elementwise(second) and next(second.reads()).same_elements(first.out)):
        return None
    shape = first.out.shape
    first.maps += [Map(own.formula, tuple(view.unsqueezed(shape) for view in own.operands)) for own in second.maps]
    first.out = second.out.unsqueezed(shape)
    return first


def _map_on_reading(first: Step, second: Step) -> Step | None:
    if not (_is_elementwise(first) and isinstance(second, Window) and isinstance(second.source, View)):
        return None
    if second.source.buffer is not first.out.buffer:
        return None
    views = {own: _rearranged(own, first.out, second.source) for own in first.reads()}
    found = {own: view for own, view in views.items() if view is not None}
    if len(found) < len(views):
        return None
    maps = [Map(own.formula, tuple(found[view] for view in own.operands)) for own in first.maps]
    second.source = Loop(out=second.source, inputs=(found[next(first.reads())],), maps=maps)
    return second


def _rearranged(view: View, written: View, read: View) -> View | None:
    """`view` goes element by element with `written`. Gives one that goes so with `read`, if strides can say that."""
    places = torch.full((written.buffer.size,), -1)
    written.within(places).copy_(view.within(torch.arange(view.buffer.size)))
    wanted = read.within(places)
    offset = int(wanted.flatten()[0])
    strides = tuple(int(wanted.select(axis, min(1, n - 1)).flatten()[0]) - offset for axis, n in enumerate(read.shape))
    axes = [stride * torch.arange(n) for stride, n in zip(strides, read.shape, strict=True)]
    strided = offset + torch.stack(torch.meshgrid(axes, indexing="ij")).sum(0)
    regular = min(offset, *strides) >= 0 and torch.equal(strided, wanted)
    return View(view.buffer, read.shape, strides, offset) if regular else None


def _stream_rows(first: Step, second: Step) -> Step | None:
    if not (isinstance(first, Window) and isinstance(second, Window) and isinstance(second.source, View)):
        return None
    if second.source.shape != first.out.shape or not second.source.same_elements(first.out):
        return None
    second.source = first
    return second
