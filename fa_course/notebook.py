"""Whether this process is a notebook's kernel."""

import sys
from typing import Any


def notebook() -> Any:
    """The IPython shell in a notebook, and None anywhere else. It does not import IPython."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None
