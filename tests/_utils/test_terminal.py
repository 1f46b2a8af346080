import pytest

from twm_hf._utils.terminal import escape_for_terminal


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b]0;title\x07", r"\x1b]0;title\x07"),
        ("\x9b2J", r"\x9b2J"),
        ("a\r\nb", r"a\r\nb"),
        ("a\u202eb", r"a\u202eb"),
        ("caf\udce9", r"caf\udce9"),
        ("café\t日本 👩\u200d🔬", "café\t日本 👩\u200d🔬"),
    ],
)
def test_escape_for_terminal_with_any_text_escapes_only_unsafe_characters(text, expected):
    assert escape_for_terminal(text) == expected


def test_escape_for_terminal_with_multiline_keeps_only_line_feeds():
    assert escape_for_terminal("a\nb\rc", multiline=True) == "a\nb\\rc"
