"""`python -m jaxminimax`."""

import sys

from jaxminimax.cli import main

if __name__ == "__main__":
    sys.exit(main())
