import pytest
import torch

from ensemblekit import Adam, AdamW, Sgd


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Sgd(weight_decay=0.1), lambda p: torch.optim.SGD(p, weight_decay=0.1)),
        (Sgd(momentum=0.9, nesterov=True), lambda p: torch.optim.SGD(p, momentum=0.9, nesterov=True)),
        (Adam(beta2=0.9, weight_decay=0.1), lambda p: torch.optim.Adam(p, betas=(0.9, 0.9), weight_decay=0.1)),
        (AdamW(eps=0.1), lambda p: torch.optim.AdamW(p, eps=0.1)),
    ],
)
def test_the_steps_are_torchs_also_for_a_parameter_that_sits_some_out(ours, theirs):
    ends = []
    for build in (lambda parameters: ours.build([{"params": parameters}]), theirs):
        torch.manual_seed(0)
        kernel = torch.randn(4, 3, 3, 3).contiguous(memory_format=torch.channels_last).requires_grad_()
        bias = torch.randn(5, requires_grad=True)
        optimizer = build([kernel, bias])
        for step in range(6):
            kernel.grad = bias.grad = None
            (kernel.sin().sum() + bias.cos().sum() if step % 2 else kernel.sin().sum()).backward()
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
            optimizer.step()
        ends.append([kernel, bias])
    torch.testing.assert_close(*ends)
