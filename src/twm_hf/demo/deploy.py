"""Exports the demo as a Hugging Face Space, which contains a copy of this package and so needs no release."""

import shutil
import tempfile
from http import HTTPStatus
from importlib.metadata import requires, version
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError

from ..hosts.host import DEFAULT_HOST
from ..model import DEFAULT_ENCODER
from ..storage.file_discovery import list_entry_names

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_TEMPLATE_DIRECTORY = Path(__file__).with_name("space")
_NEW_SPACE_FILES = {"README.md", ".gitattributes"}


def save_space(output_directory: Path) -> None:
    """Write app.py, requirements.txt, README.md and a copy of the package.

    Args:
        output_directory: A new or empty directory.

    Raises:
        FileExistsError: `output_directory` is not empty.
    """
    if list_entry_names(output_directory):
        raise FileExistsError(f"{output_directory} contains other files. Choose an empty directory.")
    ignored_files = shutil.ignore_patterns("__pycache__", ".*")
    shutil.copytree(_PACKAGE_DIRECTORY, output_directory / _PACKAGE_DIRECTORY.name, ignore=ignored_files)
    shutil.copy(_TEMPLATE_DIRECTORY / "app.py", output_directory)
    readme_template = (_TEMPLATE_DIRECTORY / "README.md").read_text(encoding="utf-8")
    readme = readme_template.format(gradio=version("gradio"), encoder=DEFAULT_ENCODER, host=DEFAULT_HOST)
    (output_directory / "README.md").write_text(readme, encoding="utf-8")
    base_requirements = [line for line in requires("twm_hf") or [] if "extra ==" not in line]
    (output_directory / "requirements.txt").write_text("\n".join(base_requirements) + "\n", encoding="utf-8")


def push_space(name: str, *, private: bool = True) -> str:
    """Create a Space, or update one that this function made.

    Args:
        name: The Space's "OWNER/NAME".
        private: The visibility of a new Space.

    Returns:
        The Space's URL.

    Raises:
        PermissionError: The owner's plan does not allow a new Gradio Space.
        FileExistsError: The Space contains another app.
    """
    hub = HfApi()
    try:
        space = hub.create_repo(name, repo_type="space", space_sdk="gradio", private=private, exist_ok=True)
    except HfHubHTTPError as error:
        if error.response.status_code != HTTPStatus.PAYMENT_REQUIRED:
            raise
        raise PermissionError(
            f"Cannot create the Space {name} (HTTP 402): a Gradio Space requires a paid Hugging Face plan. "
            "Use an owner that has one, or write the app with --save-space and host it elsewhere."
        ) from error
    files = hub.list_repo_files(space.repo_id, repo_type="space")
    is_new_space = set(files) <= _NEW_SPACE_FILES
    has_this_package = f"{_PACKAGE_DIRECTORY.name}/__init__.py" in files
    if not (is_new_space or has_this_package):
        raise FileExistsError(f"The Space {space.repo_id} contains another app. Choose another name.")
    with tempfile.TemporaryDirectory() as staging_directory:
        save_space(Path(staging_directory))
        hub.upload_folder(repo_id=space.repo_id, repo_type="space", folder_path=staging_directory)
    return str(space)
