import json

import pytest

from twm_hf.server.selections_header import MAX_HEADER_BYTES, format_selections_header


def build_report(frame_count=64, warnings=()):
    seconds = [index * 1001 / 30 for index in range(frame_count)]
    return {
        "seconds": seconds,
        "found": None,
        "confidence": 1 / 3,
        "skipped_evidence": ["speech"],
        "warnings": [*warnings],
    }


def test_header_within_limit_keeps_reports_exactly():
    reports = [build_report(8, ["Cannot read 'é.srt'."])]
    assert json.loads(format_selections_header(reports)) == reports


@pytest.mark.parametrize("video_count", [1, 5, 16, 32, 999])
def test_header_with_large_reports_is_bounded(video_count):
    assert len(format_selections_header([build_report(warnings=["猫" * 1000] * 9)] * video_count)) <= MAX_HEADER_BYTES


def test_header_above_limit_drops_earliest_timestamps_first():
    entries = json.loads(format_selections_header([build_report()] * 16))
    assert entries[0] == {
        "found": None,
        "confidence": 0.333,
        "skipped_evidence": ["speech"],
        "warnings": [],
        "truncated": True,
    }
    assert len(entries[-1]["seconds"]) == 64


def test_header_with_too_many_videos_counts_omitted_videos():
    *entries, summary = json.loads(format_selections_header([build_report()] * 999))
    assert len(entries) + summary["omitted_videos"] == 999
