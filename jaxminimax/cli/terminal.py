"""Results go to standard output, and notes and progress to standard error. No name is ever taken for markup."""

import contextlib
import functools
import json
import math
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from jaxminimax._text import printable

WIDTH = 100
PATIENCE = 10.0
_BEGAN, _due = time.monotonic(), PATIENCE


def note(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)


def say(*sentences: str) -> None:
    """Print a paragraph. It is wrapped on a terminal, and stays one line in a pipe."""
    text = printable(" ".join(filter(None, sentences)))
    if sys.stdout.isatty():
        text = textwrap.fill(text, min(Console().width, WIDTH), break_long_words=False, break_on_hyphens=False)
    print(text)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Print columns of text, then columns of numbers, with an empty line above and below."""
    columns = [
        Column(Text(printable(name)), justify="left" if k < text_columns else "right", overflow="fold")
        for k, name in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    print()
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
    print()


def show_json(fields: Mapping[str, Any]) -> None:
    """Print an object. JSON has no NaN or infinity, so those become null."""
    print(json.dumps(json.loads(json.dumps(fields), parse_constant=lambda _: None)))


@contextlib.contextmanager
def progress(doing: str) -> Iterator[Callable[[str], None]]:
    """Show what a command is doing and for how long it has run, and yield a function that changes the text.

    A terminal has one live line. A pipe or a log gets one after `PATIENCE` seconds, and then at growing intervals.
    """
    current, done = [doing], threading.Event()

    def text() -> str:
        return f"{current[0]} ({time.monotonic() - _BEGAN:,.0f} s so far)"

    def report() -> None:
        global _due
        while not done.wait(PATIENCE / 10):
            if (elapsed := time.monotonic() - _BEGAN) >= _due:
                _due = PATIENCE + 1.5 * elapsed
                note(text())

    with contextlib.ExitStack() as stack:
        if sys.stderr.isatty():
            stack.enter_context(Live(console=Console(stderr=True), transient=True, get_renderable=lambda: Text(text())))
        elif sys.stderr is sys.__stderr__:  # a program that captures it keeps its own time
            threading.Thread(target=report, daemon=True).start()
            stack.callback(done.set)
        yield functools.partial(current.__setitem__, 0)


def figure(value: float) -> str:
    """Three digits or so, and never a negative zero."""
    if 0 < abs(value) < 0.1 or abs(value) >= 1e6:
        return significant(value, 3)
    return f"{value:z,.{1 if abs(value) >= 10 else 2}f}"


def significant(value: float, digits: int = 4) -> str:
    """That many digits, or all those before the point. An exponent stands for very many zeros."""
    if not 1e-5 <= abs(value) < 1e13:
        return f"{value:z.{digits}g}"
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def with_error(mean: float, stderr: float) -> str:
    """A mean to the first digit of its standard error, or to the second if the first is 1."""
    if not stderr > 0:
        return f"{round(mean, 4):z,g}" if abs(mean) < 1e4 else significant(mean)
    decimals = min(max(-math.floor(math.log10(stderr / 2)), 0), 4)
    return f"{mean:z,.{decimals}f} ± {stderr:,.{decimals}f}"
