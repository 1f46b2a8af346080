"""The shim: a module in each checkpoint that points `trust_remote_code=True` to the installed package.

A checkpoint contains no copy of the source code.
"""

import os
from pathlib import Path

SHIM_MODULE = "twm_shim"
_SHIM_SOURCE = '''"""Points Transformers to the installed twm_hf package."""

try:
    from twm_hf import TWMConfig, TWMModel, TWMProcessor
    from twm_hf.pipelines import FrameSelectionPipeline
except ModuleNotFoundError as error:
    raise ImportError("This model needs twm_hf. Run `pip install .` in a clone of its repository.") from error
'''


def write_shim(directory: str | os.PathLike[str]) -> None:
    """Write the module that a checkpoint's `auto_map` names to `directory`, which is created if necessary."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    Path(directory, f"{SHIM_MODULE}.py").write_text(_SHIM_SOURCE, encoding="utf-8")


class InstalledCodeMixin:
    """Prevents Transformers from marking a class as remote code, which would make the next save copy its source."""

    @classmethod
    def register_for_auto_class(cls, auto_class: object = None) -> None:
        """Do nothing: the class is registered when the package is imported."""

    def _get_files_timestamps(self, working_dir: str | os.PathLike[str]) -> dict[str, float]:
        """Return the modification times of the files in `working_dir`, except for the shim.

        `save_pretrained(push_to_hub=True)` skips the listed files that do not change, and the shim is written earlier.
        """
        timestamps: dict[str, float] = super()._get_files_timestamps(working_dir)  # type: ignore[misc]
        timestamps.pop(f"{SHIM_MODULE}.py", None)
        return timestamps
