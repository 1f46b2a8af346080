"""A copy of the package whose base checkpoint is tiny, for new processes that load the default model."""

import shutil

from twm_hf import BASE_CHECKPOINT, WorkingMemory


def replace_base_checkpoint(package_directory, encoder_directory):
    """Make the base checkpoint of a copy of the package refer to the encoder in `encoder_directory`."""
    checkpoint_directory = package_directory / BASE_CHECKPOINT.name
    memory = WorkingMemory.from_pretrained(encoder_directory)
    with memory.model.use_interim_format():
        memory.save_pretrained(checkpoint_directory)


def copy_package(output_directory, encoder_directory):
    """Copy the package into `output_directory`, for `PYTHONPATH`, and apply `replace_base_checkpoint`."""
    package_directory = shutil.copytree(BASE_CHECKPOINT.parent, output_directory / BASE_CHECKPOINT.parent.name)
    replace_base_checkpoint(package_directory, encoder_directory)
