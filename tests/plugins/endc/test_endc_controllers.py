import pytest
import torch

from ensemblekit import EpochFigures, Restart, Stop, UsageError, Validation
from ensemblekit_endc import RestartDead, StopStalled

SIGNS = torch.tensor([1.0] * 10 + [-1.0] * 30)
SHARP, FLAT, WRONG = SIGNS + torch.linspace(0, 0.1, 40), torch.zeros(40), torch.linspace(0, 1, 40)


def figures(epoch, outputs, losses, signs=SIGNS):
    validation = Validation(
        outputs=torch.stack(outputs).view(len(outputs), 40, -1),
        targets=signs.expand(len(outputs), -1),
        member_losses=torch.tensor(losses),
        loss=1.0,
        accuracy=0.5,
    )
    return EpochFigures(epoch=epoch, epochs=10, member_losses={}, validation=validation, members=[])


def test_a_member_with_one_output_for_all_rows_is_restarted_while_it_can_still_catch_up():
    outputs, losses = [SHARP, FLAT, SHARP], [1.0, 9.0, 1.0]
    assert RestartDead().after_epoch(figures(5, outputs, losses), {}) == [Restart(1)]
    assert RestartDead().after_epoch(figures(6, outputs, losses), {}) == []
    assert RestartDead().after_epoch(figures(1, [FLAT, FLAT], [9.0, 9.0]), {}) == [Restart(0), Restart(1)]


def test_a_poor_member_is_left_alone_while_its_loss_falls():
    state = {}
    actions = [
        RestartDead().after_epoch(figures(epoch, [SHARP, WRONG], [1.0, loss]), state)
        for epoch, loss in enumerate([9.0, 8.0, 8.0, 12.0], 1)
    ]
    assert actions == [[], [], [Restart(1)], []]


def test_a_member_without_validation_rows_of_its_own_is_not_judged():
    assert RestartDead().after_epoch(figures(1, [FLAT], [9.0], signs=-torch.ones(40)), {}) == []


def test_members_that_see_the_whole_task_are_refused():
    with pytest.raises(UsageError, match="needs a decomposition"):
        RestartDead().after_epoch(figures(1, [torch.zeros(40, 3)], [1.0], signs=torch.arange(40) % 3), {})


def test_each_member_stops_once_when_its_patience_runs_out():
    state, controller = {}, StopStalled(patience=2)
    losses = [[5.0, 5.0], [6.0, 6.0], [6.0, 4.0], [1.0, 4.0], [2.0, 4.0], [2.0, 4.0]]
    actions = [controller.after_epoch(figures(e, [SHARP, SHARP], own), state) for e, own in enumerate(losses, 1)]
    assert actions == [[], [], [Stop(0)], [], [Stop(1)], []]
