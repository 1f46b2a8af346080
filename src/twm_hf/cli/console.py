"""Terminal output. File names and subtitles are untrusted, so every message that can contain them is escaped."""

import argparse
import json
import logging
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import Any, NoReturn

from .._utils.terminal import escape_for_terminal


class EscapingArgumentParser(argparse.ArgumentParser):
    """A parser that escapes the arguments quoted in its errors."""

    def error(self, message: str) -> NoReturn:
        """Print the usage and the escaped `message`, and exit with status 2."""
        super().error(escape_for_terminal(message))


def print_diagnostic(message: str) -> None:
    """Print the escaped `message` as one line on standard error."""
    print("twm:", escape_for_terminal(message), file=sys.stderr)


def print_traceback(error_type: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Print an escaped traceback. The signature is that of `sys.excepthook`."""
    text = "".join(traceback.format_exception(error_type, error, trace))
    sys.stderr.write(escape_for_terminal(text, multiline=True))


def format_warnings(skipped_evidence: Iterable[str], messages: Iterable[str]) -> list[str]:
    """Format the skipped evidence and the warnings of a search.

    Args:
        skipped_evidence: The names of the skipped kinds of evidence.
        messages: The warnings.

    Returns:
        Unescaped output lines: one for all skipped kinds, and one for each warning.
    """
    skipped_names = ", ".join(skipped_evidence)
    lines = [f"skipped {skipped_names}"] if skipped_names else []
    return lines + [f"warning {message}" for message in messages]


def join_escaped_lines(lines: Iterable[str]) -> str:
    """Escape `lines` and join them with line feeds. A line feed within a line is escaped too."""
    return "\n".join(map(escape_for_terminal, lines))


def print_json_results(documents: Sequence[dict[str, Any]]) -> None:
    """Print the result of each query as JSON: an object for one query, and an array for several."""
    print(json.dumps(documents if len(documents) > 1 else documents[0]))


def print_text_results(queries: Sequence[object], texts: Sequence[str]) -> None:
    """Print the already escaped `texts`, one for each of `queries`. With several, each has its query as a heading."""
    if len(texts) == 1:
        print(texts[0])
        return
    sections = [f"{escape_for_terminal(query)}\n{text}" for query, text in zip(queries, texts, strict=True)]
    print("\n\n".join(sections))


def print_result_lines(queries: Sequence[object], lines_per_query: Sequence[Sequence[str]]) -> None:
    """Escape and print the lines for each of `queries`, or "not found" for a query that has none.

    With a single query, "not found" goes to standard error, so that standard output stays empty.
    """
    if len(lines_per_query) == 1 and not lines_per_query[0]:
        print_diagnostic("not found.")
    else:
        print_text_results(queries, [join_escaped_lines(lines) or "not found" for lines in lines_per_query])


@contextmanager
def mute_logger(logger: logging.Logger) -> Iterator[None]:
    """Disable `logger` while the context is active."""
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextmanager
def escape_diagnostics() -> Iterator[None]:
    """Escape this package's log messages and all Python warnings while the context is active."""
    create_record = logging.getLogRecordFactory()
    format_warning = warnings.formatwarning

    def create_escaped_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = create_record(*arguments, **options)
        if str(record.name).startswith("twm_hf"):
            record.msg = escape_for_terminal(record.getMessage())
            record.args = ()
        return record

    def format_escaped_warning(*arguments: Any, **options: Any) -> str:
        return escape_for_terminal(format_warning(*arguments, **options), multiline=True)

    logging.setLogRecordFactory(create_escaped_record)
    warnings.formatwarning = format_escaped_warning
    try:
        yield
    finally:
        logging.setLogRecordFactory(create_record)
        warnings.formatwarning = format_warning
