"""The `offtake` command. It imports only the module of the command that was asked for."""

import gc
import logging
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from offtake_cli import commands, output
from offtake_cli.failure import TRACEBACK, reported
from offtake_cli.heaps import share_heaps
from offtake_cli.options import examples, examples_in

# The order in --help. A command that is not listed comes last.
ORDER = (
    *("demo", "run", "preview", "discover", "verify", "schema"),
    *("init", "source", "sync"),
    *("serve", "connections", "jobs", "tenants", "keys", "topics", "replay", "audit"),
)


def _plain_app(**settings: Any) -> typer.Typer:
    # Rich would read brackets in help as markup, and show locals in a traceback.
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        **settings,
    )


class _Commands(Mapping[str, Any]):
    def __init__(self) -> None:
        found = {module.name for module in pkgutil.iter_modules(commands.__path__)}
        self._names = [name for name in ORDER if name in found] + sorted(found - set(ORDER))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        own: typer.Typer = import_module(f"{commands.__name__}.{name}").app
        holder = _plain_app()
        if len(own.registered_commands) == 1 and not own.registered_callback:
            holder.registered_commands = own.registered_commands
            return typer.main.get_command(holder)
        holder.add_typer(own, name=name, no_args_is_help=True)
        return _with_examples(typer.main.get_group(holder).commands[name])


def _with_examples(command: Any) -> Any:
    """A group shows the first example of each of its commands."""
    if children := getattr(command, "commands", None):
        firsts = (examples_in(_with_examples(child).epilog)[:1] for child in children.values())
        command.epilog = examples(*chain.from_iterable(firsts))
    return command


class _Root(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _Commands()
        super().__init__(**settings)

    def invoke(self, ctx: Any) -> Any:
        with reported(as_json="--json" in ctx.args):
            return super().invoke(ctx)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.line(f"offtake {version('offtake')}")
        raise typer.Exit


app = _plain_app(cls=_Root, name="offtake", no_args_is_help=True)


@app.callback(
    epilog=examples(
        "offtake demo",
        "offtake run --from postgresql://reader@localhost/shop --table orders",
        "offtake run --help",
    )
)
def _offtake(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Exact, verifiable tables out of databases, APIs and files.

    Exit 0 means that all you asked for is there; 1, the work failed; 2, the input was refused.
    """


def main() -> None:
    # Imports make many objects and no garbage, so the first collection waits until they are done.
    gc.set_threshold(250_000)
    gc.callbacks.append(lambda phase, counts: gc.set_threshold(50_000))
    # Or pydantic looks through every installed package for plug-ins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    share_heaps()
    # Or httpx loads its own command, with Rich and Pygments: 4 MB and a tenth of start-up.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    if not os.environ.get(TRACEBACK):
        # Where no log is set up, Python prints what drivers and asyncio log, tracebacks and all.
        logging.lastResort = logging.NullHandler()
    try:
        with reported(as_json=False):  # for --help and --version, which run before any command
            app(prog_name="offtake")
    finally:
        gc.freeze()
