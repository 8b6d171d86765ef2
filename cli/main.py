"""The `fabriclog` command: its list of subcommands, and what errors look like."""

import gc
import logging
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fabriclog.cli.commands import checkpoint as checkpoint_commands
from fabriclog.cli.commands import collect as collect_commands
from fabriclog.cli.commands import copy as copy_command
from fabriclog.cli.commands import demo as demo_command
from fabriclog.cli.commands import diagnose as diagnose_command
from fabriclog.cli.commands import findings as findings_command
from fabriclog.cli.commands import gaps as gaps_commands
from fabriclog.cli.commands import import_files as import_command
from fabriclog.cli.commands import incidents as incident_commands
from fabriclog.cli.commands import postmortem as postmortem_commands
from fabriclog.cli.commands import project as project_command
from fabriclog.cli.commands import prune as prune_command
from fabriclog.cli.commands import query as query_commands
from fabriclog.cli.commands import replay as replay_commands
from fabriclog.cli.commands import report as report_command
from fabriclog.cli.commands import spools as spool_commands
from fabriclog.cli.commands import state as state_command
from fabriclog.cli.commands import tail as tail_command
from fabriclog.cli.commands import write as write_commands
from fabriclog.cli.output import require_json_version, warn
from fabriclog.cli.signals import INTERRUPTED, ctrl_c, watch_for_ctrl_c
from fabriclog.schemas.errors import FabriclogError, StoreError

_ALLOWED_BEFORE_THE_COMMAND = ("--home", "--log", "--format")
_LISTS_BY_DEFAULT = ("gaps", "spools")
_HELP = ["--help", "-h"]
_PIPE_CLOSED = 141
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_SWITCH_SECONDS = 0.0005


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`fabriclog --home H state` means `fabriclog state --home H`."""
        # A query may begin with a comment, and no option has a space after its dashes.
        shared, rest = _split_shared([f" {arg}" if arg.startswith("-- ") else arg for arg in args])
        if rest and rest[0] in _LISTS_BY_DEFAULT:
            rest = [rest[0], *_with_subcommand(rest[1:])]
        depth = 2 if rest and isinstance(self.commands.get(rest[0]), TyperGroup) else 1
        return super().parse_args(ctx, [*rest[:depth], *shared, *rest[depth:]])

    def invoke(self, ctx: Any) -> Any:
        logger, handler = logging.getLogger("fabriclog"), _Warnings(logging.WARNING)
        logger.addHandler(handler)
        try:
            require_json_version()
            result = super().invoke(ctx)
            sys.stdout.flush()
        except (Exception, KeyboardInterrupt) as error:
            raise typer.Exit(_report(error)) from None
        finally:
            logger.removeHandler(handler)
        return result


def _split_shared(args: list[str]) -> tuple[list[str], list[str]]:
    """Part the options that may stand before a command from the rest."""
    end = 0
    while end < len(args) and args[end].partition("=")[0] in _ALLOWED_BEFORE_THE_COMMAND:
        end += 1 if "=" in args[end] else 2
    return args[:end], args[end:]


def _with_subcommand(args: list[str]) -> list[str]:
    """Put a group's subcommand first among its arguments. If they name none, it is `list`."""
    shared, rest = _split_shared(args)
    if rest and (rest[0] in _HELP or not rest[0].startswith("-")):
        return [rest[0], *shared, *rest[1:]]
    return ["list", *args]


def _report(error: BaseException) -> int:
    """Say what went wrong, and give the exit status. What is no fault of a user's is raised."""
    if ctrl_c.is_set() or isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, FabriclogError):
        warn(str(error), label="error")
        return error.exit_status
    if not isinstance(error, OSError | MemoryError):
        raise error
    try:
        sys.stdout.flush()
    except OSError:
        # Python would otherwise complain again when it flushes on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):
        return _PIPE_CLOSED
    # Such as a full disk under standard output or the temporary folder.
    warn(str(error) or "there is not enough memory", label="error")
    return StoreError.exit_status


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": _HELP},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fabriclog {version('fabriclog')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The flight recorder of a GPU cluster: who held what, and what failed, at any point.

    Example: fabriclog demo
    """


_PANELS: dict[str, dict[str, Any]] = {
    "Start here": {"demo": demo_command.demo, "simulate": demo_command.simulate},
    "Record": {
        "import": import_command.import_command,
        "append": write_commands.append,
        "void": write_commands.void,
    },
    "Investigate": {
        "incidents": incident_commands.incidents,
        "incident": incident_commands.incident,
        "why": postmortem_commands.why,
        "diagnose": diagnose_command.diagnose,
        "hosts": incident_commands.hosts,
        "impact": postmortem_commands.impact,
        "history": postmortem_commands.history,
        "findings": findings_command.findings,
    },
    "Ask": {
        "state": state_command.state,
        "sql": query_commands.sql,
        "replay": replay_commands.replay,
        "diff": replay_commands.diff,
        "order": query_commands.order,
        "report": report_command.report,
        "export": report_command.export,
        "tail": tail_command.tail,
    },
    "Keep": {
        "project": project_command.project,
        "prune": prune_command.prune,
        "copy": copy_command.copy_command,
        "verify": checkpoint_commands.verify,
    },
}
for _panel, _commands in _PANELS.items():
    for _name, _command in _commands.items():
        _class = import_command.ImportCommand if _name == "import" else None
        app.command(_name, cls=_class, rich_help_panel=_panel)(_command)
app.add_typer(collect_commands.app, name="collect", rich_help_panel="Record")
app.add_typer(checkpoint_commands.app, name="checkpoint", rich_help_panel="Keep")
app.add_typer(gaps_commands.app, name="gaps", rich_help_panel="Keep")
app.add_typer(spool_commands.app, name="spools", rich_help_panel="Keep")


def run() -> None:
    # A name that the terminal's encoding lacks must not end the output.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    watch_for_ctrl_c()
    # Modules and the model of a cluster are many objects that all stay, and are slow to search.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # A thread that runs queries needs the interpreter often, and only for a moment.
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        app(prog_name="fabriclog")
    finally:
        # Spares the searches on the way out.
        gc.freeze()
