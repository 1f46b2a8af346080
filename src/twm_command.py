"""The entry point of the `twm` command.

`twm_hf` checks whether this module is in `sys.modules`. If it is, `twm_hf` defers its import of Transformers, which
takes seconds, until a command needs a model.
"""

from twm_hf.cli import main, run

__all__ = ["main", "run"]
