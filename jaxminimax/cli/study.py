"""`jaxminimax study`: run a study from a TOML file. JAX loads only when the command runs."""

import contextlib
import ipaddress
import math
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxminimax.cli import terminal

if TYPE_CHECKING:
    import pandas

    from jaxminimax.studies import Results, Study

_HOSTS = "Several hosts"
# Unusual names make the writer add a byte-order mark, or quote all text.
_OWN_HEADER = re.compile(rb'(\xef\xbb\xbf)?(table,experts,rounds|"table","experts","rounds"),')


def study(
    file: Annotated[Path, typer.Argument(help="A study's TOML file, or a folder of results to show without playing.")],
    folder: Annotated[
        Path | None, typer.Option(help="Where batches are saved.", show_default="NAME-results for NAME.toml")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write the whole table to this CSV file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole table as JSON, an object per row.")] = False,
    devices: Annotated[
        int | None, typer.Option(min=1, help="Devices to use on each host. A CPU is split.", show_default="all")
    ] = None,
    memory: Annotated[int | None, typer.Option(min=1, help="Working memory on each device, in MiB.")] = None,
    replay: Annotated[bool, typer.Option(help="Before adding games, check that stored ones come out the same.")] = True,
    plot: Annotated[Path | None, typer.Option(help="Draw the study in this .pdf, .png or .svg file.")] = None,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where process 0 listens.", rich_help_panel=_HOSTS)
    ] = None,
    processes: Annotated[int | None, typer.Option(min=1, help="How many take part.", rich_help_panel=_HOSTS)] = None,
    process: Annotated[int | None, typer.Option(min=0, help="Which this is, from 0.", rich_help_panel=_HOSTS)] = None,
) -> None:
    """Run a Monte Carlo study, or resume or extend it, and print its table."""
    if not file.exists():
        raise ValueError(f"{file} does not exist: give a study's TOML file, or a folder of results.")
    _check_hosts(coordinator, processes, process)
    if not process:
        _check_files(output, plot)

    import jax

    from jaxminimax import studies

    if file.is_dir():
        results = studies.load(file)
    else:
        if devices is not None:
            with contextlib.suppress(RuntimeError):  # JAX is running already, so its devices are settled
                jax.config.update("jax_num_cpu_devices", devices)
        if coordinator is not None:
            jax.distributed.initialize(
                coordinator,
                processes,
                process,
                coordinator_bind_address=None if process else _listening_address(coordinator),
                cluster_detection_method="deactivate",
            )
        note = (lambda text: None) if process else terminal.note
        planned = studies.read(file, notify=note)
        with contextlib.nullcontext() if coordinator is None else _output_to_stderr():
            results = _run(planned, folder or Path(f"{file.stem}-results"), devices, memory, replay, note)
    if not process:
        _report(results, output, as_json)
        if plot is not None:
            _draw(results, plot)


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Keep the table clear of the logs that JAX's transport between CPU hosts prints."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _check_hosts(coordinator: str | None, processes: int | None, process: int | None) -> None:
    if (coordinator, processes, process) == (None, None, None):
        return
    if coordinator is None or processes is None or process is None:
        raise ValueError("--coordinator, --processes and --process go together: give all three, or none.")
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"--coordinator is {coordinator!r}: give HOST:PORT.")
    if process >= processes:
        raise ValueError(f"--process is {process}: give a number from 0 to {processes - 1}.")


def _listening_address(coordinator: str) -> str:
    """Choose where process 0 listens. JAX binds to the address as this host resolves it, with no authentication.

    So keep to the given interface, unless its name means loopback only here, as a Debian host's own name does.
    """
    if chosen := os.environ.get("JAX_COORDINATOR_BIND_ADDRESS"):
        return chosen
    host, _, port = coordinator.rpartition(":")
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host.strip("[]"))
        return coordinator
    try:
        found = [ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        raise ValueError(f"--coordinator is {coordinator!r}, whose host is unknown here: give its address.") from None
    if "localhost" in host.lower() or not all(address.is_loopback for address in found):
        return coordinator
    terminal.note(
        f"Here {host} means {found[0]}, which no other host can reach, so the coordinator listens on all interfaces. "
        "To keep it to one, give this host's network address in --coordinator."
    )
    return f"[::]:{port}"


def _draw(results: "Results", file: Path) -> None:
    """Draw a panel for each adversary, and the regret curves if the study saved them."""
    import matplotlib

    matplotlib.use("agg")
    from jaxminimax import plot

    has_curves = any(isinstance(summary, dict) and "round" in summary for summary in results.summaries)
    panels = plot.study(results.curves() if has_curves else results, panels="adversary")
    panels[0].figure.savefig(file, dpi=200)


def _check_files(output: Path | None, plot: Path | None) -> None:
    """Refuse a bad path before hours are spent. Only a study's own table is replaced, never a user's data."""
    from jaxminimax.cli import files
    from jaxminimax.tables import writer

    files.check_matplotlib(None if plot is None else str(plot))
    for path, suffixes in ((output, (".csv",)), (plot, files.PICTURES)):
        if path is not None and not writer.check_output(path, [], suffixes).suffix:
            raise ValueError(f"{path} has no ending: give it one of {', '.join(suffixes)}.")
    if output is not None and output.exists():
        with output.open("rb") as stream:
            if not _OWN_HEADER.match(stream.readline(100)) and output.stat().st_size:
                raise ValueError(f"--output is {output}, which holds something else: give another name, or delete it.")


def _run(
    planned: "Study", folder: Path, devices: int | None, memory: int | None, replay: bool, note: Callable[[str], None]
) -> "Results":
    import jax

    if devices is not None and devices > jax.local_device_count():
        raise ValueError(f"--devices is {devices}: give at most {jax.local_device_count()}, which this host has.")
    chosen = [device for host in range(jax.process_count()) for device in jax.local_devices(host)[:devices]]
    mesh = jax.sharding.Mesh(chosen, ("games",)) if len(chosen) > 1 else None
    action = "Resuming in" if (folder / "study.json").exists() else "Saving to"
    note(f"{planned!r} on {len(chosen)} × {chosen[0].device_kind}. {action} {folder}.")
    try:
        # On a terminal the study draws its own bar.
        with contextlib.nullcontext() if sys.stderr.isatty() or jax.process_index() else terminal.progress("Playing"):
            return planned.run(folder, mesh=mesh, memory=None if memory is None else memory * 2**20, replay=replay)
    except KeyboardInterrupt:
        note("Stopped. Finished batches are saved: run the same command to go on.")
        raise


def _report(results: "Results", output: Path | None, as_json: bool) -> None:
    from jaxminimax import tables

    table = results.table
    typer.echo(table.to_json(orient="records", double_precision=15) if as_json else _as_text(table))
    for forecaster, adversary, note in table[["forecaster", "adversary", "note"]].drop_duplicates().to_numpy():
        if note:
            terminal.note(f"{forecaster} against {adversary}. {note}")
    if output is not None:
        tables.write(table, output, inputs=[])


def _as_text(table: "pandas.DataFrame") -> str:
    """Show means with their errors. Values that all rows share go in a heading, so that a row fits a terminal."""
    from jaxminimax.studies.results import axes_of

    table = table.map(lambda cell: terminal.printable(cell) if isinstance(cell, str) else cell)
    axes = [*axes_of(table), *["rules"] * table["rules"].ne("").any().item(), "games"]
    shared = [axis for axis in axes if table[axis].nunique(dropna=False) == 1]
    shown = (
        table[[axis for axis in axes if axis not in shared]].astype(str).fillna("-").rename(columns=terminal.printable)
    )
    for name in ("regret", "labels", "total", "bound"):
        means = table[name if name == "bound" else f"{name}_mean"]
        shown[name] = list(map(_with_error, means, table[f"{name}_stderr"]))
    heading = ", ".join(
        f"{terminal.printable(axis)}: {table[axis].iloc[0]}" for axis in shared if table[axis].notna().all()
    )
    return f"{heading}\n{shown.to_string(index=False)}".lstrip("\n")


def _with_error(mean: float, stderr: float) -> str:
    """Round to two digits of the error."""
    if math.isnan(mean):
        return "-"
    if not 5e-5 < stderr < math.inf:
        return f"{mean:.4f}".rstrip("0").rstrip(".")
    decimals = min(max(1 - math.floor(math.log10(stderr)), 0), 4)
    return f"{mean:.{decimals}f} ± {stderr:.{decimals}f}"
