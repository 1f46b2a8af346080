from pathlib import Path

import pytest

import twm_hf
from twm_hf.training.config_loader import resolve_config_path

PACKAGE_DIRECTORY = Path(twm_hf.__file__).parent


def test_package_directory_contains_no_symbolic_link():
    assert [path for path in PACKAGE_DIRECTORY.rglob("*") if path.is_symlink()] == []


def test_resolve_config_path_without_local_file_returns_packaged_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve_config_path("configs/cmd.yaml") == PACKAGE_DIRECTORY / "configs/cmd.yaml"


def test_resolve_config_path_with_local_file_returns_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("configs").mkdir()
    Path("configs/cmd.yaml").touch()
    assert resolve_config_path("configs/cmd.yaml") == Path("configs/cmd.yaml")


def test_resolve_config_path_with_unknown_name_raises():
    with pytest.raises(FileNotFoundError, match=r"absent\.yaml"):
        resolve_config_path("configs/absent.yaml")
