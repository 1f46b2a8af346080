import pytest

from twm_hf.storage.file_discovery import is_deleted, list_video_files, resolve_unicode_path

from ..unicode_names import NFC_NAME, NFD_NAME


@pytest.fixture
def strict_directory(tmp_path):
    """A directory on a file system that distinguishes Unicode normalization forms."""
    (tmp_path / NFD_NAME).mkdir()
    if (tmp_path / NFC_NAME).exists():
        pytest.skip("The file system ignores Unicode normalization.")
    return tmp_path


def test_resolve_unicode_path_with_other_normalization_returns_existing_spelling(strict_directory):
    assert resolve_unicode_path(strict_directory / NFC_NAME / "new") == strict_directory / NFD_NAME / "new"


def test_resolve_unicode_path_with_both_spellings_returns_exact_match(strict_directory):
    (strict_directory / NFC_NAME).mkdir()
    assert resolve_unicode_path(strict_directory / NFC_NAME / "new") == strict_directory / NFC_NAME / "new"


def test_resolve_unicode_path_with_two_candidates_raises(strict_directory):
    (strict_directory / (NFC_NAME * 2)).touch()
    (strict_directory / (NFD_NAME * 2)).touch()
    with pytest.raises(ValueError, match="ambiguous"):
        resolve_unicode_path(strict_directory / (NFC_NAME + NFD_NAME))


def test_list_video_files_with_system_directories_lists_only_user_files(tmp_path):
    system_names = ["#recycle", "$Recycle.Bin", "@eaDir", "#snapshot", "@Recycle", "@Recently-Snapshot", "lost+found"]
    system_names += ["System Volume Information", ".Trash-1000", "__MACOSX"]
    user_names = ["#1 hits", "@home", "recycle"]
    for name in system_names + user_names:
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.mp4").touch()
    assert [path.parent.name for path in list_video_files(tmp_path)] == user_names


def test_is_deleted_with_only_system_entries_in_directory_returns_false(tmp_path):
    (tmp_path / "lost+found").mkdir()
    assert not is_deleted(tmp_path / "a.mp4")
