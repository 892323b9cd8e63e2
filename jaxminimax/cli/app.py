"""The commands under one name, and the one line that any of their errors becomes."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from jaxminimax import __version__
from jaxminimax.cli.cache import kept_programs
from jaxminimax.cli.forecast import forecast
from jaxminimax.cli.label import label, plan
from jaxminimax.cli.pick import pick
from jaxminimax.cli.study import study
from jaxminimax.cli.teach import teach
from jaxminimax.cli.terminal import note

INTERRUPTED = 130
EXAMPLES = {
    forecast: [
        "forecast",
        "forecast models.csv --output forecasts.csv",
        "forecast load.csv --loss square --live",
        "forecast --loss pinball",
        "forecast sales.csv --loss square --lag 14d --interval 80",
        "forecast hub/model-output --outcomes hub/target-data/oracle-output.csv",
        "forecast models.csv --cost 0.1 --plot regret.png",
        "forecast pool.csv --outcomes batch.xlsx --json",
    ],
    label: ["label pool.csv --cost 0.1 --labels labels.csv", "forecast pool.csv --outcomes labels.csv"],
    plan: ["plan pool.csv --budget 200 --output batch.xlsx", "forecast pool.csv --outcomes batch.xlsx"],
    pick: [
        "pick pool.csv --labels labels.csv",
        "pick pool.csv --labels labels.csv --outcomes batch1.xlsx --output batch2.xlsx",
        "pick models.csv --budget 200 --json",
    ],
    teach: ["teach models.csv --target bert", "teach models.csv --target bert --flips 1 --method optimal"],
    study: ["study study.toml", "study study-results --json"],
}
# The base of Click's errors, whose module depends on Typer's version.
_ClickException: Any = next(kind for kind in typer.BadParameter.__mro__ if kind.__name__ == "ClickException")


def _epilog(examples: Sequence[str]) -> str:
    return "\n\n".join(["Examples:", *(f"jaxminimax {example}" for example in examples)])


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"jaxminimax {__version__}")
        raise typer.Exit


class _PlainHelp:
    """A mixin for a command whose help names no Python type, such as <bool>, beside a flag or a table."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters: list[Any] = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", True):  # an argument has no such attribute
                parameter.display_type = lambda ctx: ""
        return parameters


app = typer.Typer(
    cls=type("Group", (_PlainHelp, TyperGroup), {}),
    add_completion=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["--help", "-h"]},
    epilog=_epilog([examples[0] for examples in EXAMPLES.values()]),
)
for _command, _examples in EXAMPLES.items():
    app.command(cls=type("Command", (_PlainHelp, TyperCommand), {}), epilog=_epilog(_examples))(_command)


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Combine experts' predictions with the least worst-case regret, and buy few labels.

    A table has a row per round, a column per expert, and the outcomes where they are known.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 1 for bad input, 2 for bad usage and 130 after Ctrl-C."""
    if arguments is not None:  # the process and its settings are the caller's
        return _run(list(arguments) or ["--help"])
    gc.set_threshold(100_000)  # importing and tracing make many objects, and little garbage
    for name in ("JAX_DEFAULT_PRNG_IMPL", "JAX_THREEFRY_PARTITIONABLE", "JAX_RANDOM_SEED_OFFSET"):
        os.environ.pop(name, None)  # a seed must choose the same rows for everyone
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # or lowering notes one for every operation
    with kept_programs():
        status = _run(sys.argv[1:] or ["--help"])
    if status == INTERRUPTED:
        # XLA may still be compiling, and Python's own exit would wait for that and then crash. All files are closed.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    gc.freeze()  # or Python's exit would search all those objects again
    return status


def _run(arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    try:
        return typer.main.get_command(app).main(arguments, prog_name="jaxminimax", standalone_mode=False) or 0
    except _ClickException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "jaxminimax")
        return _fail(f"{error.format_message()} (See '{command} --help'.)", 2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}")
    except ValueError as error:
        return _fail(str(error))
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "error_code_string", None) == "RESOURCE_EXHAUSTED":
            return _fail("out of memory: keep fewer rounds, or fewer experts with --experts.")
        raise


def _fail(message: str, status: int = 1) -> int:
    note(f"Error: {' '.join(message.splitlines())}")
    return status
