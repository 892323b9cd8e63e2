"""The command line. A command's module imports JAX and pandas only once it runs, so `--help` needs neither."""

from jaxminimax.cli.app import main

__all__ = ["main"]
