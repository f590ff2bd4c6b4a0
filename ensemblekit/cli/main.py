"""The commands. Each imports what it needs when it runs, so that `--help` and `list` need no torch."""

import sys
import warnings
from pathlib import Path
from typing import Any

import click

from ensemblekit.cli.memory import keep_freed_memory, skip_last_collection
from ensemblekit.cli.terminal import command_line, discard_output, tolerate_any_text, write_utf8
from ensemblekit.contracts.errors import EnsemblekitError, UsageError
from ensemblekit.runs.text import printable, write_csv

_PATH = click.Path(path_type=Path)
_data = click.option("--data", type=_PATH, help="A file or folder that replaces the recipe's data.")
_device = click.option("--device", default="auto", show_default=True, help="cpu, cuda, cuda:N or mps.")
_set = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change the recipe, as in train.epochs=3."
)


_plugin = click.option(
    "--plugin", "plugins", multiple=True, type=_PATH, metavar="FILE.py", help="Load a plugin that is not packaged."
)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Without Python's file name and line of code, which tell the user of a command nothing."""
    click.echo(f"warning: {printable(str(message))}", err=True)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        tolerate_any_text()
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except EnsemblekitError as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            ctx.exit(error.exit_status)
        except OSError as error:
            discard_output()
            if not isinstance(error, BrokenPipeError):  # Its reader, such as head, has all that it wants.
                place = error.filename or "standard output"
                click.echo(printable(f"error: {place}: {error.strerror or error}."), err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ensemblekit")
def main() -> None:
    """Train, compare and use ensembles of PyTorch models.

    Start with `ensemblekit run endc_mini`. A RECIPE is a TOML file, or a name from `ensemblekit list recipes`.
    """
    keep_freed_memory()
    skip_last_collection()


@main.command()
@click.argument("recipe")
@_data
@_set
@click.option("--out", type=_PATH, help="The run folder.  [default: runs/RECIPE-TIME]")
@click.option("--resume", is_flag=True, help="Go on from whatever --out holds.")
@_device
@_plugin
def run(
    recipe: str,
    data: Path | None,
    overrides: tuple[str, ...],
    out: Path | None,
    resume: bool,
    device: str,
    plugins: tuple[Path, ...],
) -> None:
    """Train and evaluate an ensemble, and write its run folder."""
    from ensemblekit.recipe.discovery import discover
    from ensemblekit.recipe.loading import load_recipe

    catalog = discover(plugins)
    checked = load_recipe(recipe, catalog, data=data, overrides=overrides)

    from ensemblekit.cli.progress import watching
    from ensemblekit.cli.results import show_run
    from ensemblekit.contracts.observer import Observer
    from ensemblekit.engine.world import launched_rank
    from ensemblekit.runs.checkpoints import Interrupted
    from ensemblekit.runs.folder import RunFolder
    from ensemblekit.runs.running import RunOptions, run_recipe

    place = RunOptions(out=out, resume=resume, device=device)
    if launched_rank() > 0:
        run_recipe(checked, Path(recipe).stem, place, Observer(), catalog)
        return
    try:
        with watching() as observer:
            result = run_recipe(checked, Path(recipe).stem, place, observer, catalog)
    except Interrupted as stop:
        folder = RunFolder(stop.folder)
        command = ["ensemblekit", "run", str(folder.recipe), "--out", str(folder.path), "--resume"]
        if device != "auto":
            command += ["--device", device]
        command += [word for plugin in plugins for word in ("--plugin", str(plugin))]
        click.echo(f"Stopped and saved. To go on: {printable(command_line(command))}", err=True)
        raise
    show_run(result, observer.notes)


@main.command()
@click.argument("recipe")
@_data
@_set
@_plugin
def check(recipe: str, data: Path | None, overrides: tuple[str, ...], plugins: tuple[Path, ...]) -> None:
    """Report every mistake in a recipe, or print its plan."""
    from ensemblekit.recipe.discovery import discover
    from ensemblekit.recipe.loading import load_recipe

    catalog = discover(plugins)
    checked = load_recipe(recipe, catalog, data=data, overrides=overrides)

    from ensemblekit.runs.checking import check_recipe

    click.echo(printable("\n".join(check_recipe(checked, catalog, recipe))))


@main.command("list")
@click.argument("kind", required=False)
@click.argument("name", required=False)
@_plugin
def list_(kind: str | None, name: str | None, plugins: tuple[Path, ...]) -> None:
    """Show components, recipes and plugins; with a NAME, its options."""
    from ensemblekit.cli.listing import listing
    from ensemblekit.recipe.discovery import discover

    click.echo(printable(listing(discover(plugins), kind, name)))


@main.command()
@click.argument("recipe")
@click.argument("file", type=_PATH, required=False)
def init(recipe: str, file: Path | None) -> None:
    """Copy a shipped recipe to FILE, to edit it."""
    from ensemblekit.recipe.discovery import discover

    source = discover().recipes[recipe.removesuffix(".toml")]
    file = file or Path(source.name)
    try:
        with file.open("xb") as copy:
            copy.write(source.read_bytes())
    except OSError as error:
        raise UsageError(f"{file} was not written: {error.strerror}.") from None
    click.echo(printable(f"Wrote {file}. Edit it, then: {command_line(['ensemblekit', 'run', str(file)])}"))


@main.command()
@click.argument("run_folder", metavar="RUN", type=_PATH)
@click.argument("inputs", metavar="INPUT...", type=_PATH, nargs=-1, required=True)
@click.option("--output", type=_PATH, help="A CSV file to write.  [default: standard output]")
@click.option(
    "--stop-at", type=float, metavar="CONFIDENCE", help="Ask no more members once those so far are this sure."
)
@click.option("--uncertainty", is_flag=True, help="Add the columns entropy, mutual_information and novelty.")
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@click.option("--coverage", type=float, metavar="SHARE", help="Add sets or intervals that hold the truth this often.")
@click.option("--keep", metavar="COLUMN", multiple=True, help="Copy this column of a table, such as its Id.")
@_device
@_plugin
def predict(
    run_folder: Path,
    inputs: tuple[Path, ...],
    output: Path | None,
    stop_at: float | None,
    uncertainty: bool,
    probabilities: bool,
    coverage: float | None,
    keep: tuple[str, ...],
    device: str,
    plugins: tuple[Path, ...],
) -> None:
    """Predict for images, folders of images, .npz and .npy arrays, or tables."""
    from ensemblekit.engine.devices import naming_lack_of_memory
    from ensemblekit.model.cascade import Cascade
    from ensemblekit.model.files import replacing
    from ensemblekit.recipe.discovery import discover
    from ensemblekit.runs.inference import load
    from ensemblekit.runs.predicting import check_predictions_file, predict_files

    if output is not None:
        check_predictions_file(output, run_folder, [*inputs, *plugins])
    if stop_at is not None and uncertainty:
        raise UsageError("--uncertainty needs every member's answer, so it cannot go with --stop-at.")
    ensemble = load(run_folder, device=device, catalog=discover(plugins))
    cascade = None if stop_at is None else Cascade(ensemble, stop_at)
    rows = predict_files(
        ensemble, inputs, cascade, uncertainty, probabilities=probabilities, coverage=coverage, keep=keep
    )
    with naming_lack_of_memory():
        if output is None:
            write_utf8()
            write_csv(sys.stdout, rows)
        else:
            with replacing(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
                write_csv(file, rows)
            click.echo(printable(f"Wrote {output}."))
    if cascade:
        click.echo(f"Stopping early saved {cascade.saved:.0%} of the members' work.", err=True)


@main.command()
@click.argument("run_folder", metavar="RUN", type=_PATH)
@click.option("--data", type=_PATH, help="Other labelled data: its test part, or all of it if it has none.")
@click.option("--unfamiliar", type=_PATH, help="Inputs of another data set: give the AUROC of telling them apart.")
@click.option("--json", "as_json", is_flag=True, help="Print all figures as JSON.")
@_device
@_plugin
def evaluate(run_folder: Path, as_json: bool, plugins: tuple[Path, ...], **options: Any) -> None:
    """Measure a finished run on its test rows, or on other data."""
    import json

    from ensemblekit.cli.results import show_figures
    from ensemblekit.recipe.discovery import discover
    from ensemblekit.runs import inference

    figures = inference.evaluate(run_folder, catalog=discover(plugins), **options)
    if as_json:
        click.echo(json.dumps(figures, indent=2))
    else:
        show_figures(figures, "rows")


@main.command()
@click.argument("recipes", metavar="RECIPE...", nargs=-1, required=True)
@click.option("--seeds", type=click.IntRange(1), default=5, show_default=True, help="Runs of each recipe.")
@click.option("--folds", type=click.IntRange(2), help="Cross-validate on so many parts of the training rows.")
@click.option("--sweep", metavar="KEY=A,B,...", help="Run each recipe with each of these values.")
@click.option("--on", type=click.Choice(["test", "validation"]), default="test", help="The rows to judge by.")
@click.option("--metric", metavar="NAME", help="The metric to judge by; by default accuracy or the RMSE.")
@_data
@_set
@click.option("--out", type=_PATH, default="runs/compare", show_default=True, help="Holds the runs and the results.")
@_device
@_plugin
def compare(recipes: tuple[str, ...], sweep: str | None, plugins: tuple[Path, ...], **options: Any) -> None:
    """Run recipes on the same splits and seeds, and tell whether they differ."""
    from ensemblekit.cli.progress import watching
    from ensemblekit.cli.results import show_comparison
    from ensemblekit.recipe.discovery import discover
    from ensemblekit.recipe.overrides import parse_sweep
    from ensemblekit.runs.compare import comparison

    try:
        with watching(brief=True) as observer:
            result = comparison.compare(
                recipes,
                sweep=parse_sweep(sweep) if sweep else None,
                observer=observer,
                catalog=discover(plugins),
                **options,
            )
    except KeyboardInterrupt:
        click.echo("Stopped. The same command goes on from here.", err=True)
        raise
    show_comparison(result)
    if sweep and options["on"] == "test":
        click.echo("To choose a value, add --on validation: choosing by the test rows flatters the winner.")


@main.command()
@click.argument("run_folder", metavar="RUN", type=_PATH)
@_plugin
def report(run_folder: Path, plugins: tuple[Path, ...]) -> None:
    """Write a run's report.html again."""
    from ensemblekit.recipe.discovery import discover
    from ensemblekit.runs import inference

    click.echo(printable(f"Wrote {inference.report(run_folder, catalog=discover(plugins))}."))


@main.command()
@click.argument("run_folder", metavar="RUN", type=_PATH)
@click.option("--out", type=_PATH, required=True, help="A new or empty folder for the small run.")
@click.option("--data", type=_PATH, help="The run's own data, if it has moved.")
@click.option("--way", type=click.Choice(["distil", "soup", "member"]), help="By default, held-out rows choose.")
@click.option("--versions", type=click.IntRange(1), help="Mixed versions of each row that a student learns from.")
@click.option("--epochs", type=click.IntRange(1), help="The student's passes over those.")
@_device
@_plugin
def shrink(
    run_folder: Path, out: Path, data: Path | None, device: str, plugins: tuple[Path, ...], **options: Any
) -> None:
    """Make a run whose model costs about one member, by distillation, a soup or dropping members."""
    from ensemblekit.cli.progress import watching
    from ensemblekit.cli.results import show_run
    from ensemblekit.recipe.discovery import discover
    from ensemblekit.runs.running import RunOptions, run_recipe
    from ensemblekit.runs.shrinking.recipe import shrinking_recipe

    catalog = discover(plugins)
    recipe = shrinking_recipe(run_folder, out, data, options, catalog)
    with watching() as observer:
        result = run_recipe(recipe, run_folder.name, RunOptions(out=out, device=device), observer, catalog)
    show_run(result, observer.notes)


@main.command()
@click.argument("run_folder", metavar="RUN", type=_PATH)
@click.argument("file", type=_PATH)
@click.option("--coverage", type=float, metavar="SHARE", help="In ONNX, add sets or intervals of this coverage.")
@click.option("--int8", is_flag=True, help="In a C file, store each weight in one byte.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Set an option of the exporter.")
@_plugin
def export(
    run_folder: Path,
    file: Path,
    coverage: float | None,
    int8: bool,
    settings: tuple[str, ...],
    plugins: tuple[Path, ...],
) -> None:
    """Write a run's whole model as FILE.onnx, or as FILE.c with a header, checked against the model."""
    from ensemblekit.model.exporting import choose_exporter
    from ensemblekit.recipe.discovery import discover
    from ensemblekit.recipe.overrides import parse_assignment
    from ensemblekit.runs.folder import RunFolder
    from ensemblekit.runs.inference import load

    catalog = discover(plugins)
    options = dict(map(parse_assignment, settings))
    if coverage is not None:
        options["coverage"] = coverage
    if int8:
        options["int8"] = True
    exporter = choose_exporter(file, options, catalog)
    notes = exporter.write(load(run_folder, catalog=catalog), file, RunFolder(run_folder).sample_inputs())
    click.echo(printable("\n".join([f"Wrote {file}.", *notes])))


@main.command("new-plugin")
@click.argument("name")
def new_plugin(name: str) -> None:
    """Write an installable plugin into ./NAME, with a diversity loss, a recipe and a test."""
    from ensemblekit.cli.scaffold import write_plugin
    from ensemblekit.recipe.discovery import discover

    package = write_plugin(name, discover())
    click.echo(f"Wrote {name}. Next:\n  pip install pytest -e ./{name}\n  ensemblekit run {package}\n  pytest {name}")
