"""The base checkpoint: the default model, which is installed with the package.

It stores the scoring head and the search settings. It names its base encoder for the frozen weights, the tokenizer
and the image processor. Its projection is the identity, so its embeddings are the base encoder's own.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from transformers.utils import CONFIG_NAME

from ..storage.package_files import BASE_CHECKPOINT, BASE_CHECKPOINT_NAME
from .card import CARD_NAME, build_model_card
from .hub import Origin
from .modeling_twm import TWMModel
from .pretrained_model import build_identity_projection
from .processing_twm import TWMProcessor

_LICENSE = "apache-2.0"
_MAX_BYTES = 1 << 20


def save_base_checkpoint(
    model: TWMModel, processor: TWMProcessor, output_directory: str | os.PathLike[str] = BASE_CHECKPOINT
) -> None:
    """Save a model in the layout of the base checkpoint, with its card. Nothing is written if it does not qualify.

    Args:
        model: A frozen, unchanged dual encoder from the Hub, with the identity projection and any scoring head.
        processor: The model's processor.
        output_directory: The directory, in which the files of an earlier checkpoint are replaced.

    Raises:
        ValueError: The projection is not the identity, or the files would exceed 1 MiB.
    """
    if model.text_encoder is not None:
        raise ValueError("The base checkpoint needs a dual encoder, but `model` has a separate text encoder.")
    weights = model.state_dict()
    for name, identity_weight in build_identity_projection(model.config).items():
        if not weights.pop(name).cpu().equal(identity_weight):
            raise ValueError(f"The base checkpoint needs the identity projection, but {name!r} has been trained.")

    with tempfile.TemporaryDirectory() as staging_directory:
        model.save_pretrained(staging_directory, state_dict=weights, store_encoders=False)
        model.save_processor(processor, staging_directory, store_encoders=False)
        if not model.config.base_models:
            raise ValueError("The base checkpoint needs an encoder that is from the Hub, frozen and unchanged.")
        build_model_card(model.config, BASE_CHECKPOINT_NAME, license=_LICENSE).save(Path(staging_directory, CARD_NAME))
        file_sizes = {path.name: path.stat().st_size for path in Path(staging_directory).iterdir()}
        if sum(file_sizes.values()) > _MAX_BYTES:
            raise ValueError(f"The base checkpoint may have {_MAX_BYTES} bytes, but its files have {file_sizes}.")
        Path(output_directory).mkdir(parents=True, exist_ok=True)
        for name in file_sizes:
            shutil.copyfile(Path(staging_directory, name), Path(output_directory, name))


def get_portable_origin(model: TWMModel) -> Origin:
    """Return the name and revision under which an index records `model`.

    The base checkpoint is recorded as its base encoder, which has the same embeddings and no installation path.
    """
    origin = model.origin or Origin(model.vision_encoder.name_or_path, None)
    is_base_checkpoint = os.path.isdir(origin.name) and os.path.samefile(origin.name, BASE_CHECKPOINT)
    return _read_base_encoder_origin() if is_base_checkpoint else origin


def resolve_recorded_model(name: str | None, revision: str | None) -> dict[str, Any]:
    """Return the options of `WorkingMemory.from_pretrained` for the model that an index records.

    Args:
        name: The recorded name, if there is one.
        revision: The recorded commit, if there is one.

    Returns:
        `name` and `revision`, as far as they are set. For the base encoder, `name` is the base checkpoint.
    """
    base_encoder = _read_base_encoder_origin()
    if not name or (name == base_encoder.name and revision in (None, "", base_encoder.revision)):
        return {"name": BASE_CHECKPOINT}
    return {"name": name, "revision": revision} if revision else {"name": name}


def _read_base_encoder_origin() -> Origin:
    reference = json.loads((BASE_CHECKPOINT / CONFIG_NAME).read_bytes())["base_models"]["vision"]
    return Origin(reference["name"], reference["revision"])
