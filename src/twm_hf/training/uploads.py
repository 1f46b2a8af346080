"""A `Trainer` that uploads only the files that it saves."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import Trainer


class StagedUploadTrainer(Trainer):
    """Saves to a temporary staging directory and uploads that.

    `Trainer` would upload all of `output_dir`, including any logs, notes or data in it.
    """

    def push_to_hub(
        self, commit_message: str | None = "End of training", blocking: bool = True, *args: Any, **kwargs: Any
    ) -> Any:
        """Save the model to `output_dir`, and upload it with its processor and its card. See `Trainer.push_to_hub`."""
        self.save_model(_internal_call=True)
        self._finish_current_push()
        try:
            with self._redirect_output_to_staging():
                return super().push_to_hub(commit_message, blocking, *args, **kwargs)
        finally:
            if blocking:
                shutil.rmtree(self._staging_directory)

    def _push_from_checkpoint(self, checkpoint_directory: str) -> None:
        with self._redirect_output_to_staging():
            super()._push_from_checkpoint(checkpoint_directory)

    @cached_property
    def _staging_directory(self) -> Path:
        """A temporary path that stays valid until the process exits, since uploads may run in the background.

        It has the name of `output_dir`, from which `Trainer` may derive the name of the repository.
        """
        parent = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, parent, ignore_errors=True)
        return Path(parent, Path(self.args.output_dir).absolute().name)

    @contextmanager
    def _redirect_output_to_staging(self) -> Iterator[None]:
        """Set `args.output_dir` to the staging directory inside the block."""
        self._staging_directory.mkdir(exist_ok=True)
        original_output_dir = self.args.output_dir
        self.args.output_dir = str(self._staging_directory)
        try:
            yield
        finally:
            self.args.output_dir = original_output_dir
