import copy

import pytest
import torch
from torch.nn.functional import cross_entropy

import ensemblekit.testing
from ensemblekit import Optimizer, RunError, UsageError, component
from ensemblekit.engine.batches import batch_sizes
from helpers import batches_of_stage, custom, make_job, picture_arrays, same, tables, train_job, trained, weights

WITH_NORM = {"name": "one_conv", "filters": 2}
DECAYING = {"optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}}


def changed_parts(recipe):
    job = make_job(recipe)
    parts = {**dict(enumerate(job.ensemble.members)), "aggregator": job.ensemble.aggregator}
    before = {name: weights(part) for name, part in parts.items()}
    train_job(job)
    return {name for name, part in parts.items() if not same(before[name], weights(part))}


def test_the_engine_takes_the_steps_of_a_plain_loop():
    job = make_job(tables(learner=WITH_NORM, train=DECAYING | {"schedule": "constant", "clip": 0.5}))
    models = copy.deepcopy(job.ensemble.members).train()
    train_job(job)

    batches = batches_of_stage(job, 0)
    for model, member in zip(models, job.ensemble.members, strict=True):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.1)
        for inputs, targets, *_ in [*batches.epoch(0), *batches.epoch(1)]:
            optimizer.zero_grad()
            cross_entropy(model(inputs[0]), targets[0]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
        torch.testing.assert_close(member.state_dict(), model.state_dict(), atol=1e-4, rtol=1e-4)


def test_idle_members_get_no_decay_momentum_or_batch_norm_update():
    method = custom({"objectives": ["task"], "members": [0, 2]}, members=3)
    assert changed_parts(tables(method, WITH_NORM, DECAYING)) == {0, 2}


@pytest.mark.parametrize("reuse", [False, True])
def test_the_head_changes_itself_and_no_member(reuse):
    members, head = {"objectives": ["task"]}, {"objectives": ["task"], "update": "aggregator", "reuse_outputs": reuse}
    alone, _ = trained(tables(custom(members), WITH_NORM, DECAYING))
    headed = make_job(tables(custom(members, head), WITH_NORM, DECAYING))
    before = weights(headed.ensemble.aggregator)
    train_job(headed)
    assert same(weights(alone.ensemble.members), weights(headed.ensemble.members))
    assert not same(before, weights(headed.ensemble.aggregator))


def test_a_learned_aggregator_is_trained_under_any_method():
    assert changed_parts(tables(aggregator="conv1x1")) == {0, 1, "aggregator"}


def test_a_drawn_pair_is_all_that_moves_in_a_step():
    method = custom({"objectives": ["similarity"], "draw": 2}, members=4)
    one_step = DECAYING | {"epochs": 1, "batch_size": 1000}
    pairs = {frozenset(changed_parts(tables(method, WITH_NORM, one_step, seed=seed))) for seed in range(30)}
    assert {len(pair) for pair in pairs} == {2}
    assert len(pairs) == 6


def test_rates_by_name_and_eval_mode_freeze_a_backbone():
    phase = {"objectives": ["task"], "mode": "eval", "rates": {"classifier.*": 1, "*": 0}}
    job = make_job(tables(custom(phase), WITH_NORM, DECAYING))
    before = weights(job.ensemble.members[0])
    train_job(job)
    after = weights(job.ensemble.members[0])
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved == {"classifier.weight", "classifier.bias"}


def test_unit_gradients_move_each_member_by_the_rate():
    one_step = {"epochs": 1, "batch_size": 1000, "optimizer": {"name": "sgd", "lr": 0.25}}
    job = make_job(tables(custom({"objectives": ["task"], "unit_gradient": True}), train=one_step))
    flat = lambda: torch.stack([torch.nn.utils.parameters_to_vector(m.parameters()) for m in job.ensemble.members])  # noqa: E731
    before = flat()
    train_job(job)
    assert (flat() - before).norm(dim=1).tolist() == pytest.approx([0.25, 0.25], rel=1e-4)


def test_the_seed_alone_decides_the_result():
    def result(seed):
        torch.rand(3)
        learner = {"name": "mlp", "hidden": [8], "dropout": 0.3}
        job, _ = trained(tables("fdl", learner, {"augment": {"flip": True, "crop": 1}}, seed=seed))
        return weights(job.ensemble)

    assert same(result(1), result(1))
    assert not same(result(1), result(2))


def test_validation_and_test_rows_do_not_touch_the_members():
    arrays = picture_arrays()
    other = arrays | {"x_test": 255 - arrays["x_test"], "x_val": arrays["x_test"] // 2, "y_val": arrays["y_test"]}
    first, _ = trained(tables(learner=WITH_NORM, train={"validation": 0}), arrays)
    second, _ = trained(tables(learner=WITH_NORM), other)
    assert same(weights(first.ensemble), weights(second.ensemble))


def test_divergence_names_its_place():
    wild = {"name": "wild", "objectives": ["task"], "members": [1], "optimizer": {"name": "sgd", "lr": 1e18}}
    with pytest.raises(RunError, match="stage 'stage 1', phase 'wild': the task loss of member 1"):
        trained(tables(custom({"objectives": ["task"], "members": [0]}, wild)))


@pytest.mark.parametrize(("rows", "sizes"), [(5, [5]), (16, [8, 8]), (17, [8, 9]), (19, [8, 8, 3])])
def test_no_batch_has_one_row(rows, sizes):
    assert batch_sizes(rows, 8) == sizes


def test_one_vs_one_members_see_only_their_own_classes():
    job = make_job(tables(decomposition="one_vs_one"))
    targets = torch.cat([batch.targets for batch in batches_of_stage(job, 0).epoch(0)], 1)
    assert [row.unique().tolist() for row in targets] == [[0, 1], [0, 2], [1, 2]]


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        (tables(custom({"objectives": ["task"], "members": [2]})), "there is no member 2"),
        (tables(custom({"objectives": ["task"], "draw": 3})), "draws 3 of only 2"),
        (tables(custom({"objectives": ["task"], "rates": {"clasifier.*": 0}})), "Did you mean 'classifier"),
        (tables(custom({"objectives": ["task"], "values": {"leak": {"start": 1, "end": 0}}})), "no such attribute"),
        (tables(custom({"objectives": ["task"], "update": "aggregator"})), "no phase trains the members"),
        (tables(custom({"objectives": ["similarity"]}, members=1)), "only one trains here"),
        (tables("bagging", diversity=["cka"]), "each has its own"),
        (tables({"name": "deep", "members": 2}, decomposition="one_vs_all"), "the decomposition makes 3"),
        (tables({"name": "fdl", "layers": ["conv9"]}), "no layer matches 'conv9'"),
        (tables("fdl", learner=["mlp", "lenet"]), "features need one architecture"),
        (tables("fdl", learner=["mlp", {"name": "mlp", "hidden": [4, 4]}]), "differ in shape"),
        (tables("single", learner=["mlp", "lenet"]), "2 learners for only 1 members"),
        (tables(train={"loss": "squared_error"}), "not for class logits"),
    ],
)
def test_what_cannot_work_is_refused_before_training(recipe, reason):
    with pytest.raises(UsageError, match=reason):
        make_job(recipe)


def test_the_order_in_which_a_phase_lists_members_changes_nothing():
    first, second = (
        trained(tables(custom({"objectives": ["ensemble"], "members": order}, members=3), decomposition="one_vs_all"))[
            0
        ]
        for order in ([0, 1, 2], [2, 0, 1])
    )
    assert same(weights(first.ensemble), weights(second.ensemble))


def test_diversity_losses_stay_out_of_fdls_pretraining():
    _, state = trained(tables("fdl", diversity=["cka"]))
    assert ["cka" in str(record["losses"]) for record in state.history] == [False, True]


@pytest.mark.parametrize("name", ["Muon", "Adafactor"])
def test_an_optimizer_that_is_not_elementwise_steps_each_member_alone_and_resumes(name):
    @component
    class Whole(Optimizer):
        """Looks at whole matrices."""

        name = "whole"

        def build(self, groups):
            return getattr(torch.optim, name)(
                [own | {"params": [p for p in own["params"] if p.dim() == 2]} for own in groups]
            )

    stacked, looped = (trained(tables(train={"optimizer": Whole(), "stack": stack}))[0] for stack in (True, False))
    assert same(weights(stacked.ensemble), weights(looped.ensemble))
    ensemblekit.testing.check_component(Whole())
