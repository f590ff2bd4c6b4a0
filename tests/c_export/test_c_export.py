"""C files are built here by the tests' own commands, and compared with `predict` on rows that export never saw."""

import ctypes
import itertools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import ensemblekit
from ensemblekit import RunError, UsageError
from ensemblekit.builtin.c_export import maths, operations
from ensemblekit.builtin.c_export.compilers import CORTEX_M4
from helpers import CATALOG, make_job, network, picture_arrays, pictures, quick_fit, tables, trained, vectors

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"]
IMAGES, LABELS = pictures(40, seed=5)
X, Y = vectors(120)
_numbers = itertools.count()


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(ensemble, path="model.c", check=False, **options):
    return "\n".join(ensemblekit.export(ensemble, path, catalog=CATALOG, check=check, **options))


def library(*sources, flags=()):
    """Each has a new name, since a process loads one name only once."""
    path = Path(f"built{next(_numbers)}.so").resolve()
    subprocess.run(["cc", *STRICT, *flags, "-shared", "-fPIC", *(sources or ["model.c"]), "-o", path], check=True)
    return ctypes.CDLL(str(path))


def answers(predict, rows, width=3):
    scores = np.zeros((len(rows), width), np.float32)
    places = [predict(row.tobytes(), ctypes.c_void_p(own.ctypes.data)) for row, own in zip(rows, scores, strict=True)]
    return np.array(places), scores


def assert_same_classifier(ensemble, rows=IMAGES):
    export(ensemble)
    places, scores = answers(library().model_predict, rows)
    wanted = ensemble.predict_proba(rows)
    assert wanted.std(0).max() > 3e-4, "a model that ignores its input would prove nothing"
    np.testing.assert_allclose(scores, wanted, atol=1e-5)
    assert (np.array(ensemble.classes)[places] == ensemble.predict(rows)).all()


def untrained(make, rows=IMAGES, labels=LABELS):
    """Two members of the module that `make` gives, one step from their random start."""
    return quick_fit(make, rows, labels, members=2, epochs=1, batch_size=200, optimizer={"lr": 1e-6}, calibrate=False)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


@pytest.fixture(scope="module")
def mlps():
    return trained(tables())[0].ensemble


@pytest.fixture(scope="module", params=["endc_fashion_mnist_best", "apart"])
def chains(request):
    """With their first weights. They share a layer, or are ten models."""
    apart = {"name": "chain", "layers": ["conv 2", "depthwise", "pool", "depthwise", "pool", "conv 1", "linear"]}
    recipe = tables("endc", apart) if request.param == "apart" else request.param
    return make_job(recipe, picture_arrays(100, classes=10, shape=(28, 28))).ensemble


RECIPES = {
    "lenet": {"learner": "lenet"},
    "resnet": {"learner": {"name": "resnet8", "width": 2}},
    "shared weights": {"learner": {"name": "rank_one", "learner": "one_conv", "members": 2}},
    "unlike members": {"learner": ["one_conv", {"name": "mlp", "hidden": [4]}], "aggregator": "largest_score"},
    "resized": {"learner": "one_conv", "train": {"image_size": 6}, "aggregator": "conv1x1"},
    "votes": {"decomposition": "one_vs_one", "aggregator": "majority_vote"},
    "pairs": {"decomposition": "one_vs_one", "aggregator": "mean_probability"},
    "greedy": {"aggregator": "greedy"},
}


@pytest.mark.parametrize("changes", RECIPES.values(), ids=RECIPES)
def test_a_recipe_answers_alike(changes):
    assert_same_classifier(trained(tables(**changes), picture_arrays(120))[0].ensemble)


def test_chains_answer_alike_when_optimised(chains):
    export(chains)
    images, _ = pictures(10, classes=10, shape=(28, 28), seed=5)
    _, scores = answers(library(flags=["-O2", "-march=native"]).model_predict, images, 10)
    wanted = chains(torch.from_numpy(images[..., None])).detach().numpy()
    assert wanted.std(0).max() > 0.01
    np.testing.assert_allclose(scores, wanted, atol=1e-5)


def test_whole_vectors_stay_inside_the_arrays(chains):
    export(chains)
    call = "int main(void) { static unsigned char pixels[MODEL_INPUT_SIZE]; return model_predict(pixels, 0) < 0; }"
    Path("main.c").write_text(f'#include "model.h"\n{call}\n')
    subprocess.run(["cc", "-fsanitize=address", "main.c", "model.c", "-o", "checked"], check=True)
    assert subprocess.run(["./checked"], env={"ASAN_OPTIONS": "detect_leaks=0"}).returncode == 0


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs gcc-arm-none-eabi")
@pytest.mark.parametrize(("int8", "most_flash"), [(False, 10_000), (True, 6_000)])
def test_chains_fit_a_cortex_m4_and_need_no_library(chains, int8, most_flash):
    printed = export(chains, int8=int8, check=True)
    subprocess.run(["arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-c", "model.c"], check=True)
    flash, _, static = map(int, subprocess.check_output(["arm-none-eabi-size", "model.o"]).split()[6:9])
    assert (flash <= most_flash, static <= 8_000) == (True, True)
    assert f"Flash: {flash:,} bytes" in printed
    assert subprocess.check_output(["arm-none-eabi-nm", "--undefined-only", "model.o"]) == b""


def test_windows_of_odd_shapes_in_colour():
    def make():
        return nn.Sequential(
            Apply(lambda x: x.permute(0, 3, 1, 2) - 128.0),
            nn.Conv2d(3, 6, (3, 2), stride=(1, 2), padding=(4, 1), dilation=(1, 2), groups=3),
            nn.MaxPool2d(3, 2, padding=1, ceil_mode=True),
            nn.Conv2d(6, 4, 3, padding=2, dilation=2, groups=2),
            nn.LeakyReLU(0.1),
            nn.AvgPool2d(2, 2, padding=1, count_include_pad=False, ceil_mode=True),
            nn.Conv2d(4, 4, 1, stride=2, bias=False),
            nn.ZeroPad2d((1, -1, 0, 2)),
            nn.AdaptiveAvgPool2d((3, 2)),
            nn.Flatten(2),
            nn.Conv1d(4, 2, 3, padding=1),
            nn.MaxPool1d(2),
            nn.Flatten(),
            nn.Linear(6, 3),
        )

    images, labels = pictures(30, shape=(11, 13, 3))
    assert_same_classifier(untrained(make, images, labels), images)


@pytest.mark.parametrize("pool", [nn.MaxPool2d(2), nn.AvgPool2d(2), nn.MaxPool2d(2, ceil_mode=True)], ids=str)
@pytest.mark.parametrize("shape", [(8, 12, 3), (11, 7, 3)])
def test_one_model_stores_neither_its_preprocessed_image_nor_rows_for_its_pools(pool, shape, catalog):
    @ensemblekit.component
    class Pooling(ensemblekit.Learner):
        name = "pooling"

        def build(self, input_shape, outputs):
            first = [nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), pool, nn.Tanh()]
            return nn.Sequential(*first, nn.Conv2d(4, 2, 3, padding=1), pool, nn.Flatten(), nn.LazyLinear(outputs))

    catalog.register(Pooling)
    arrays = picture_arrays(60, shape=shape)
    ensemble = trained(tables("single", "pooling"), arrays, catalog)[0].ensemble
    assert_same_classifier(ensemble, arrays["x_test"])
    source = Path("model.c").read_text()
    assert "shared0" not in source
    overhangs = getattr(pool, "ceil_mode", False) and shape[0] % 2
    assert source.count("float *const lines") == 2 + overhangs


def _partly_overwritten(x):
    x, constant = x.clone(), torch.ones(len(x), 6)
    x[:, :3] += x[:, 2:5].clone()
    constant[:, 1:] = x[:, :5]
    return constant


def test_activations_and_other_operations():
    parts = [
        *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Tanh(), nn.Sigmoid(), nn.Softplus(2), nn.ReLU6(), nn.Hardswish()),
        *(nn.Hardsigmoid(), nn.LogSigmoid(), nn.LayerNorm(6, elementwise_affine=False), _partly_overwritten),
        lambda x: x[:, [5, -2, 0, 1, 1, 3]].square() - (1 - x).abs().sqrt(),
        lambda x: torch.stack([x, -x]).amin(0) * (3 * x).long() + x.bool(),
    ]

    def make():
        return nn.Sequential(Apply(lambda x: torch.cat([part(x) for part in parts], 1)), nn.Linear(6 * len(parts), 3))

    assert_same_classifier(untrained(make, X, Y), X)


@pytest.mark.parametrize(
    ("name", "function", "values"),
    [
        ("exponential", np.exp, np.linspace(-86, 87, 999)),
        ("logarithm", np.log, np.geomspace(1e-37, 1e38, 999)),
        ("root", np.sqrt, np.geomspace(1e-37, 1e38, 999)),
    ],
)
def test_the_maths_holds_over_float32s_range(name, function, values):
    wrapper = f"float call(float x) {{ return {name}(x); }}"
    parts = ["#include <float.h>\n#include <stdint.h>", *maths.definitions_for(wrapper), wrapper]
    Path("model.c").write_text("\n".join(parts) + "\n")
    call, values = library().call, values.astype(np.float32)
    call.argtypes, call.restype = [ctypes.c_float], ctypes.c_float
    np.testing.assert_allclose([call(x) for x in values], function(values.astype(float)), rtol=5e-7)


def test_values_come_in_their_units_with_their_deviations():
    ensemble = quick_fit(network(2), X, 500 + 20 * X[:, 0], task="variance", members=2, epochs=1)
    export(ensemble, check=True)
    places, scores = answers(library().model_predict, X, 2)
    np.testing.assert_allclose(scores.T, [ensemble.predict(X), ensemble.uncertainty(X)["deviation"]], rtol=1e-5)
    assert set(places) == {-1}


def test_fitted_thresholds_decide():
    ensemble = untrained(network, X, Y)
    plain = ensemble.predict(X)
    ensemble.decision_shift.copy_(torch.tensor([0.5, 0.0, -0.5]))
    assert (plain != ensemble.predict(X)).any()
    assert_same_classifier(ensemble, X)

    labels = quick_fit(network, X, X[:, :3] > 0, task="multilabel", members=2, epochs=1)
    labels.decision_shift.copy_(torch.tensor([0.5, 0.0, -0.5]))
    export(labels)
    built = library()
    thresholds = np.array((ctypes.c_float * 3).in_dll(built, "model_thresholds"))
    assert ((answers(built.model_predict, X)[1] > thresholds) == labels.predict(X)).all()


def test_a_table_with_gaps_and_categories():
    lines = [f"{n if n % 9 else ''},k{n * 7 % 40},{'pqr'[n % 3]}\n" for n in range(200)]
    Path("t.csv").write_text("a*/,b,y\n" + "".join(lines))
    recipe = tables(learner={"name": "table_mlp", "hidden": [4]})
    ensemble = ensemblekit.run(recipe, data="t.csv", overrides={"data.target": "y"}, out="run").ensemble
    rows = {"a*/": [5, None, 170], "b": ["k3", "k39", "new"]}
    export(ensemble)
    _, scores = answers(library().model_predict, next(ensemble.prepare(rows)).numpy())
    np.testing.assert_allclose(scores, ensemble.predict_proba(rows), atol=1e-5)


def test_int8_is_smaller_and_near():
    ensemble, flash = trained(tables(learner="one_conv"))[0].ensemble, {}
    for int8 in (False, True):
        flash[int8] = int(export(ensemble, int8=int8).partition("Flash: ")[2].split()[0].replace(",", ""))
    _, scores = answers(library().model_predict, IMAGES)
    assert 1e-5 < np.abs(scores - ensemble.predict_proba(IMAGES)).max() < 0.01
    assert flash[True] < 0.5 * flash[False]


def test_any_class_name_stays_text():
    names = ['"}; int evil; /*', "*/ ??/", "back\\", "two\nlines\x017", "caf\xe9 \u732b\u202e", "@ {0} %s"]
    export(untrained(lambda: network(6), X, np.array(names * 20)))
    found = (ctypes.c_char_p * 6).in_dll(library(), "model_class_names")
    assert [name.decode() for name in found] == sorted(names)
    assert "caf\xe9 \u732b" in Path("model.c").read_text(encoding="utf-8")


def test_two_models_share_a_program(mlps):
    other = untrained(network, X, Y)
    export(mlps, "model.c")
    export(other, "my-sensor.c")
    both = library("model.c", "my-sensor.c")
    assert (answers(both.my_sensor_predict, X)[0] == other.predict(X)).all()
    assert [both.model_predict(image.tobytes(), None) for image in IMAGES] == mlps.predict(IMAGES).tolist()


def test_the_command_prints_the_costs(cli, finished_run):
    result = cli("export", finished_run.folder, "model.c", "--int8")
    assert sorted(path.name for path in Path().iterdir()) == ["model.c", "model.h"]
    assert "int model_predict(const unsigned char *pixels, float *scores);" in Path("model.h").read_text()
    for words in ("Flash: ", "RAM: ", "gives the model's answers on 32 rows", "In int8"):
        assert words in result.stdout
    # The gains, two members' products and scales, and the head.
    assert f"Multiplications: {64 + 2 * (65 * 8 + 9 * 3) + 6 * 3:,} " in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.txt"], "must end in .c or .onnx"),
        (["model.onnx", "--int8"], "int8"),
        (["model.c", "--set", "int9=true"], "Did you mean 'int8'"),
        (["8 bit.c"], "must begin with a letter"),
        (["mine.c"], "mine.h was not written by ensemblekit"),
    ],
)
def test_mistaken_arguments_write_nothing(cli, finished_run, arguments, message):
    Path("mine.h").write_text("int mine;")
    result = cli("export", finished_run.folder, *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("mine.h", "int mine;")]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.cumsum(1), "the operation `cumsum`"),
        (lambda x: x if x.sum() > 0 else -x, "a value that Python reads"),
        (lambda x: x + torch.tensor(x.tolist()), "a value that Python reads"),
        (lambda x: functional.dropout(x, 0.5), "random numbers"),
    ],
)
def test_what_c_cannot_compute_is_named(function, cause):
    ensemble = untrained(network, X, Y)
    ensemble.models[1] = nn.Sequential(ensemble.models[1], Apply(function))
    with pytest.raises(UsageError, match=rf"models\.1\.1 \(Apply\) of the learner module uses {cause}"):
        export(ensemble)
    assert not list(Path().iterdir())


def test_a_file_that_answers_differently_is_not_written(mlps, monkeypatch):
    monkeypatch.setitem(operations.OPERATIONS, "relu", operations.copy)
    with pytest.raises(RunError, match="answers differ"):
        export(mlps, check=True)
    assert not list(Path().iterdir())


def test_without_a_compiler_it_says_so_and_a_broken_one_is_an_error(mlps, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(RunError, match="no-such-compiler failed"):
        export(mlps, check=True)
    monkeypatch.delenv("CC")
    assert "Not checked against the model: there is no C compiler" in export(mlps, check=True)
    assert Path("model.c").exists()


def test_a_plugin_adds_a_format(cli, finished_run):
    Path("names.py").write_text(
        "from ensemblekit import Exporter, component\n"
        "@component\n"
        "class Names(Exporter):\n"
        "    name = 'txt'\n"
        "    between: str = ' '\n"
        "    def write(self, ensemble, path, sample):\n"
        "        path.write_text(self.between.join(ensemble.class_names))\n"
        "        return ['Only names.']\n"
    )
    result = cli("export", finished_run.folder, "model.txt", "--plugin", "names.py", "--set", "between=+")
    assert (result.stdout, Path("model.txt").read_text()) == ("Wrote model.txt.\nOnly names.\n", "ant+bee+cat")
