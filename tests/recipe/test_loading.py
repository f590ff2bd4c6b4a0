import random
import tomllib
from pathlib import Path

import pytest
import tomli_w

from ensemblekit import UsageError
from ensemblekit.recipe.loading import load_recipe
from ensemblekit.recipe.options import to_table
from ensemblekit.recipe.overrides import assign, parse_assignment, parse_sweep
from helpers import CATALOG, custom, tables

MINIMAL = '[data]\nname = "arrays"\npath = "rows.npz"\n[learner]\nname = "mlp"\n[method]\nname = "fdl"\n'


def mistakes(recipe, **options):
    with pytest.raises(UsageError) as caught:
        load_recipe(recipe, CATALOG, **options)
    return str(caught.value)


def test_every_mistake_is_reported_at_once(tmp_path):
    path = tmp_path / "bad.toml"
    path.write_text(
        'seed = -1\n[learner]\nname = "resnet81"\n[method]\nname = "fdl"\nschedule = "papr"\n'
        '[train]\nepoch = 3\nbatch_size = "128"\noptimizer = { name = "sgd", lr = true }\n'
    )
    message = mistakes(path)
    assert message.startswith(f"{path} has 7 mistakes")
    assert "seed: found -1. Allowed: a whole number, at least 0." in message
    assert "learner.name: there is no learner called 'resnet81'. Did you mean 'resnet8'?" in message
    assert "method.schedule: found \"papr\". Did you mean 'paper'? Allowed: fused, paper." in message
    assert "train.epoch: unknown key, set to 3. Did you mean 'epochs'?" in message
    assert 'train.batch_size: found "128"' in message
    assert "train.optimizer.lr: found true" in message
    assert "data: missing" in message


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("train.epochs", 2.0),
        ("train.epochs", True),
        ("train.epochs", "2"),
        ("train.calibrate", 1),
        ("train.validation", 1),
        ("train.optimizer.lr", float("nan")),
        ("train.optimizer.lr", float("inf")),
        ("train.augment", True),
        ("learner.hidden", 8),
        ("learner.hidden", [8, 0]),
        ("method.members", 10**9),
    ],
)
def test_nothing_is_coerced(key, value):
    assert f"\n  {key}" in mistakes(tables(), overrides={key: value})


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/recipe.toml").write_text(MINIMAL)
    (tmp_path / "given.npz").touch()
    monkeypatch.chdir(tmp_path)

    def path(**options):
        return load_recipe("project/recipe.toml", CATALOG, **options).data.path

    assert path() == Path.cwd() / "project/rows.npz"
    assert path(data="given.npz") == Path.cwd() / "given.npz"
    assert path(data="given.npz", overrides=["data.path=set.npz"]) == Path.cwd() / "set.npz"


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "plain.toml").write_text(MINIMAL)
    (tmp_path / "windows.toml").write_bytes(MINIMAL.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_recipe(tmp_path / "windows.toml", CATALOG) == load_recipe(tmp_path / "plain.toml", CATALOG)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"a = ", "Invalid value"), ("a = 1".encode("utf-16"), "UTF-8"), (b"#" * 2_000_000, "larger")],
    ids=["syntax", "encoding", "size"],
)
def test_unreadable_recipes(tmp_path, content, cause):
    (tmp_path / "recipe.toml").write_bytes(content)
    assert cause in mistakes(tmp_path / "recipe.toml")


def test_a_methods_defaults_lie_under_the_recipe_and_stay_with_their_component():
    bare = {"data": "mnist", "learner": "mlp", "method": "fdl"}
    optimizer = load_recipe(bare, CATALOG, overrides=["train.optimizer.lr=0.5"]).train.optimizer
    assert (optimizer.name, optimizer.lr, optimizer.momentum) == ("sgd", 0.5, 0.9)
    optimizer = load_recipe(bare, CATALOG, overrides=["train.optimizer=adam"]).train.optimizer
    assert (optimizer.name, optimizer.lr, optimizer.weight_decay) == ("adam", 1e-3, 0)


def test_overrides_reach_into_lists():
    recipe = tables(custom({"objectives": ["task"]}), learner=["mlp", "lenet"])
    loaded = load_recipe(recipe, CATALOG, overrides=["method.stages.0.epochs=7", "learner.0.hidden=[3]"])
    assert (loaded.method.stages[0].epochs, loaded.learner[0].hidden) == (7, (3,))
    message = mistakes(recipe, overrides=["learner.5.hidden=[3]", "seed", "train.epochs.x=1"])
    assert "no item 5" in message
    assert "KEY=VALUE" in message
    assert "not a table" in message


def test_values_on_the_command_line():
    assert parse_assignment("a.b=1e-3") == ("a.b", 0.001)
    assert parse_assignment("a=x=y") == ("a", "x=y")
    assert parse_sweep("a=1,2.5") == ("a", [1, 2.5])
    assert parse_sweep("a=paper,fused") == ("a", ["paper", "fused"])
    assert parse_sweep("a=[8],[8,4]") == ("a", [[8], [8, 4]])


@pytest.mark.parametrize("name", list(CATALOG.recipes))
def test_a_shipped_recipe_survives_being_resolved(name):
    assert CATALOG.recipes[name].read_text(encoding="utf-8").startswith("# ")
    recipe = load_recipe(name, CATALOG)
    assert load_recipe(tomllib.loads(tomli_w.dumps(to_table(recipe))), CATALOG) == recipe


def keys(value, prefix=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, item in items:
        yield (*prefix, str(name))
        yield from keys(item, (*prefix, str(name)))


def test_any_damage_gives_a_message_or_a_recipe_that_round_trips():
    whole = to_table(load_recipe(tables(custom({"objectives": ["task", "similarity"]})), CATALOG))
    junk = [0, -1, 2.5, True, "", "sgd", "task", [], [1], ["x"], {}, {"name": 3}, {"name": "mlp"}, 10**30, [[]]]
    draw, accepted = random.Random(0), 0
    for _ in range(400):
        damaged = assign(whole, draw.choice(list(keys(whole))), draw.choice(junk))
        try:
            recipe = load_recipe(damaged, CATALOG)
        except UsageError:
            continue
        accepted += 1
        assert load_recipe(to_table(recipe), CATALOG) == recipe
    assert 0 < accepted < 200
