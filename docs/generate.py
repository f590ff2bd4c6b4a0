"""Writes docs/commands.md and docs/components.md from the code: python docs/generate.py."""

import inspect
from pathlib import Path

import click

import ensemblekit
from ensemblekit import Speed, Train
from ensemblekit.cli.listing import option_rows
from ensemblekit.cli.main import main
from ensemblekit.contracts.kinds import KINDS
from ensemblekit.contracts.train import Augment

NOTICE = "This page is written by `python docs/generate.py`, from the code."
SHIPPED = ("core", "classic", "endc", "fdl", "pretrained", "tables")


def commands() -> str:
    root = click.Context(main, info_name="ensemblekit", terminal_width=110, **main.context_settings)
    parts = ["# Commands", NOTICE]
    parts.append("Exit status: 0 done, 1 a failed run, 2 a mistake in the recipe, data or arguments, 130 interrupted.")
    for name, command in main.commands.items():
        parts += [f"## {name}", f"```text\n{command.get_help(click.Context(command, root, name))}\n```"]
    return "\n\n".join(parts) + "\n"


def components() -> str:
    parts = ["# Components and their options", f"{NOTICE} `ensemblekit list KIND NAME` shows the same in a terminal."]
    parts.append("## Tables of a recipe")
    tables = {
        "[train]": Train,
        "[speed]": Speed,
        "train.augment": Augment,
        "A stage": ensemblekit.Stage,
        "A phase": ensemblekit.Phase,
    }
    for title, table in (tables | {"A phase's values": ensemblekit.Ramp}).items():
        parts += section(title, table)
    catalog = ensemblekit.discover()
    for kind in KINDS:
        parts.append(f"## Kind: {kind.kind}")
        for name, plugin, cls in catalog.of(kind).claims():
            if plugin in SHIPPED and cls.kind == kind.kind:
                parts += section(f"`{name}` ({plugin})", cls)
    return "\n\n".join(parts) + "\n"


def section(title: str, cls: type) -> list[str]:
    """Lines of the docstring of the form "option: text" go into the table."""
    rows, prose, notes = option_rows(cls), [], {}
    names: list[str] = []
    for line in (inspect.getdoc(cls) or "").splitlines():
        head, colon, text = line.partition(": ")
        if colon and set(head.split(", ")) <= {name for name, _, _ in rows}:
            names = head.split(", ")
            notes.update(dict.fromkeys(names, text))
        elif names and line.startswith(" "):
            notes.update({name: f"{notes[name]} {line.strip()}" for name in names})
        else:
            prose.append(line)
    lines = [f"| `{name}` | {kind} | {default} | {notes.get(name, '')} |" for name, kind, default in rows]
    table = ["\n".join(["| Option | Type | Default | Meaning |", "|---|---|---|---|", *lines])] if rows else []
    return [f"### {title}", "\n".join(prose).strip(), *table]


PAGES = {"commands.md": commands, "components.md": components}

if __name__ == "__main__":
    for page, text in PAGES.items():
        Path(__file__).with_name(page).write_text(text(), encoding="utf-8")
