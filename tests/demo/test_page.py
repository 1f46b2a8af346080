"""The demo in a browser."""

import csv
import shutil
import subprocess
import tempfile
import threading
from concurrent.futures import CancelledError
from pathlib import Path
from unittest.mock import Mock

import imageio_ffmpeg
import numpy as np
import pytest
from playwright.sync_api import expect

from twm_hf.selection import Selection
from twm_hf.types import Line

from ..evidence.stubs import install_word_encoder
from ..server.conftest import wait_until
from ..videos import generate_tone, render_scene, write_video
from .conftest import clear_upload

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=document.title=`y`> ${document.title=`y`} {{value}}"


@pytest.fixture(scope="module")
def repeated_scene_video(tmp_path_factory):
    """Scene 4 is shown from 24 to 30 s, and again from 66 to 72 s."""
    scenes = [(seed, 6) for seed in (*range(11), 4, 12, 13)]
    path = tmp_path_factory.mktemp("repeated") / "<b onclick=x>é talk.mp4"
    return write_video(path, scenes, sound=generate_tone(440, 84))


def upload_file(page, path):
    clear_upload(page)
    page.locator("#upload input[type=file]").set_input_files(path)
    expect(page.locator("#upload .file-preview")).to_contain_text(path.suffix)


def submit_question(page, question):
    page.get_by_label("Question").fill(question)
    page.get_by_role("button", name="Find").click()


def wait_for_results(page, heading_text):
    """Wait until the job has ended, with `heading_text` in the heading of its results."""
    expect(page.locator("#results h2").first).to_contain_text(heading_text)
    expect(page.locator(".twm-status")).to_have_count(0)


def get_button_seconds(buttons):
    return [float(button.get_attribute("data-seconds")) for button in buttons.all()]


def wait_for_player_time(page, seconds):
    script = "seconds => Math.abs(document.querySelector('#player video').currentTime - seconds) < 0.01"
    page.wait_for_function(script, arg=seconds)


def download_link(link, output_directory):
    with link.page.expect_download() as download:
        link.click()
    path = output_directory / download.value.suggested_filename
    download.value.save_as(path)
    return path


def test_page_with_match_shows_moments_padding_and_pipeline_answer(page, pipeline, video, monkeypatch):
    expected = pipeline(video, "scene 4", num_frames=4)
    monkeypatch.setattr(pipeline.host, "answer", Mock(wraps=pipeline.host.answer))
    upload_file(page, video)
    submit_question(page, "scene 4")
    wait_for_results(page, "scene 4")
    expect(page.locator("#results h2").first).to_contain_text("1 moment")
    expect(page.locator(".twm-moment")).to_contain_text("0:24.0 to 0:30.0 picture")
    selections, _ = pipeline.host.answer.call_args_list[0].args
    assert selections[0].seconds == expected["seconds"]
    assert page.locator(".twm-answer").first.text_content() == expected["answer"]

    matching_frames = page.locator(".twm-panel.twm-0 button:visible")
    padding_frames = page.locator(".twm-padding button")
    assert {seconds // 6 for seconds in get_button_seconds(matching_frames)} == {4}
    assert matching_frames.count() + padding_frames.count() == 4
    assert len(selections[0].seconds) < 4
    assert padding_frames.first.is_hidden()
    expect(page.locator(".twm-padding")).to_contain_text("the budget")
    assert page.locator(".twm-mark.twm-0").count() == matching_frames.count()
    assert page.locator(".twm-bar").count()
    assert matching_frames.first.locator("img").evaluate("image => image.naturalWidth") == 96
    matching_frames.last.click()
    wait_for_player_time(page, get_button_seconds(matching_frames)[-1])


def test_page_without_match_shows_no_answer_or_best_frame(page, pipeline, video, blocker_factory):
    answer_blocker = blocker_factory(pipeline.host, "answer")
    answer_blocker.release()
    upload_file(page, video)
    submit_question(page, "What colour is the giraffe?")
    wait_for_results(page, "giraffe")
    expect(page.locator("#results h2")).to_contain_text("Not found")
    assert answer_blocker.call_count == 0
    assert "best" not in page.locator("#results").text_content()
    assert not page.locator(".twm-answer, .twm-moment, #results img:visible, #results a").count()


def test_download_links_after_search_serve_files_and_delete_them(
    page, pipeline, repeated_scene_video, upload_directory, tmp_path, monkeypatch
):
    upload_file(page, repeated_scene_video)
    expect(page.locator("#player video")).to_be_visible()
    initial_uploads = set(upload_directory.rglob("*"))
    temporary_directory = tmp_path / "scratch"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    submit_question(page, "scene 4")
    wait_for_results(page, "scene 4")
    assert page.locator("#results audio").first.evaluate("audio => audio.duration") > 0

    with download_link(page.get_by_role("link", name="Save times"), tmp_path).open() as file:
        rows = [(float(row["start"]), float(row["end"]), row["evidence"]) for row in csv.DictReader(file)]
    assert sorted(rows) == [(24, 30, "picture"), (66, 72, "picture")]

    shutil.unpack_archive(download_link(page.get_by_role("link", name="Save frames"), tmp_path), tmp_path / "frames")
    selection = Selection.load(tmp_path / "frames")
    assert selection.seconds == sorted(get_button_seconds(page.locator(".twm-panel.twm-0 button")))
    assert np.abs(selection.frames[selection.best].astype(int) - render_scene(4)).mean() < 10

    path = download_link(page.get_by_role("link", name="Save clip").last, tmp_path)
    clip = pipeline.memory.open(path)
    assert path.name.endswith("é talk_clip_2.mp4")
    assert "<" not in path.name
    assert clip.audio
    assert clip.duration == pytest.approx(6, abs=0.1)
    for frame in clip.read_frames_at(np.array([0, 5.9])):
        assert np.abs(frame.pixels.astype(int) - render_scene(4)).mean() < 10
    wait_until(lambda: not any(temporary_directory.iterdir()))
    assert set(upload_directory.rglob("*")) == initial_uploads


def test_page_with_new_question_cancels_previous_job(page, pipeline, video, blocker_factory, spy_factory):
    upload_file(page, video)
    host_blocker = blocker_factory(pipeline.host.model.get_input_embeddings(), "forward")
    answer_spy = spy_factory(pipeline.host, "answer")
    submit_question(page, "scene 4")
    host_blocker.wait_for_call()
    page.get_by_label("Question").fill("scene 9")
    page.get_by_label("Question").press("Enter")
    expect(page.locator(".twm-moment")).to_contain_text("0:54.0 to 1:00.0")
    host_blocker.release()
    assert isinstance(answer_spy.wait_for_exit(), CancelledError)
    wait_for_results(page, "scene 9")
    expect(page.locator(".twm-answer")).to_have_count(2)


def test_stop_button_during_scan_or_answer_cancels_it(page, pipeline, blocker_factory, spy_factory, tmp_path):
    upload_file(page, write_video(tmp_path / "long.mp4", [(seed, 30) for seed in range(100, 120)], fps=1))
    scan_blocker = blocker_factory(pipeline.memory.encoder, "encode_frames")
    select_spy = spy_factory(pipeline.memory, "select")
    host_blocker = blocker_factory(pipeline.host.model.get_input_embeddings(), "forward")
    answer_spy = spy_factory(pipeline.host, "answer")

    def stop_job():
        page.get_by_role("button", name="Stop").click()
        expect(page.locator(".twm-status")).to_have_text("Stopped.")

    submit_question(page, "scene 104")
    scan_blocker.wait_for_call()
    stop_job()
    scan_blocker.release()
    wait_until(lambda: isinstance(select_spy.wait_for_exit(), CancelledError))
    assert not page.locator(".twm-moment").count()

    submit_question(page, "scene 104")
    host_blocker.wait_for_call()
    stop_job()
    host_blocker.release()
    assert isinstance(answer_spy.wait_for_exit(), CancelledError)
    assert host_blocker.call_count == 1
    assert page.locator(".twm-moment").count() == 1
    assert not page.locator(".twm-answer").count()


def test_page_on_close_cancels_job(other_page, pipeline, video, monkeypatch):
    page = other_page
    search_started = threading.Event()
    search_cancelled = threading.Event()

    def search_until_cancelled(*_, progress, **__):
        search_started.set()
        try:
            wait_until(lambda: progress(0))
        except CancelledError:
            search_cancelled.set()
            raise

    monkeypatch.setattr(pipeline.memory, "select", search_until_cancelled)
    upload_file(page, video)
    submit_question(page, "scene 4")
    wait_until(search_started.is_set)
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.close()
    wait_until(search_cancelled.is_set)


def test_page_with_new_video_clears_results_and_downloads(page, pipeline, video, repeated_scene_video, blocker_factory):
    upload_file(page, video)
    host_blocker = blocker_factory(pipeline.host.model.get_input_embeddings(), "forward")
    submit_question(page, "scene 4")
    url = page.url + page.get_by_role("link", name="Save times").get_attribute("href")
    assert page.request.get(url).ok
    upload_file(page, repeated_scene_video)
    host_blocker.release()
    page.wait_for_function("document.querySelector('#player video')?.duration < 100")
    expect(page.locator("#output .twm-card")).to_have_count(0)
    assert page.request.get(url).status == 404


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (390, 664)], ids=["desktop", "phone"])
def test_page_at_any_size_keeps_single_progress_bar_and_results_in_viewport(
    page, pipeline, blocker_factory, tmp_path, width, height
):
    page.set_viewport_size({"width": width, "height": height})
    # Each case has different scenes, so that its video is not cached.
    scenes = [(width + seed, 6) for seed in range(8)]
    upload_file(page, write_video(tmp_path / "new.mp4", scenes, sound=generate_tone(width, 48)))
    expect(page.locator("#player video")).to_be_visible()
    page.evaluate("""() => {
        const bars = (window.bars = []);
        const record = () => bars.push([...document.querySelectorAll("progress, .progress-bar")].map(b => b.value));
        new MutationObserver(record).observe(document.body, { subtree: true, childList: true, attributes: true });
    }""")
    scan_blocker = blocker_factory(pipeline.memory.encoder, "encode_frames")
    question = f"scene {width + 2}"
    submit_question(page, question)
    expect(page.get_by_role("progressbar")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Stop")).to_be_in_viewport()
    scan_blocker.release()
    wait_for_results(page, question)
    for selector in (".twm-moment", ".twm-answer"):
        expect(page.locator(selector).first).to_be_in_viewport(ratio=1)
    snapshots = [values for values in page.evaluate("bars") if values]
    assert snapshots == sorted(snapshots)
    assert {len(values) for values in snapshots} == {1}
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_page_with_unplayable_format_searches_without_error(page, repeated_scene_video, tmp_path):
    for name, codec in (("old.avi", "mpeg4"), ("broadcast.ts", "mpeg2video")):
        command = [
            imageio_ffmpeg.get_ffmpeg_exe(),
            "-v",
            "error",
            "-t",
            "42",
            "-i",
            repeated_scene_video,
            "-an",
            "-c:v",
            codec,
        ]
        subprocess.run([*command, "-q:v", "2", tmp_path / name], check=True)
        upload_file(page, tmp_path / name)
        submit_question(page, "scene 4")
        wait_for_results(page, name)
        expect(page.locator(".twm-moment")).to_contain_text("0:24.0 to 0:30.0")
        expect(page.get_by_text("cannot play this format")).to_be_visible()
        assert "Error" not in page.locator("body").inner_text()


def test_timeline_after_range_query_supports_keyboard(page, repeated_scene_video):
    upload_file(page, repeated_scene_video)
    submit_question(page, "scene 4 after 1:00")
    wait_for_results(page, "scene 4")
    expect(page.locator(".twm-moment")).to_contain_text("1:06.0 to 1:12.0")
    assert not page.get_by_label("Trim").count()
    page.get_by_role("link", name="Save clip").focus()
    page.keyboard.press("Tab")
    expect(page.get_by_role("slider", name="Timeline")).to_be_focused()
    page.keyboard.press("ArrowRight")
    wait_for_player_time(page, 1)
    page.locator(".twm-moment button").press("Enter")
    wait_for_player_time(page, 66)
    expect(page.get_by_role("slider", name="Timeline")).to_have_value("66")


def test_page_with_two_sessions_isolates_results_and_escapes_markup(page, other_page, repeated_scene_video, video):
    upload_file(page, repeated_scene_video)
    submit_question(page, f"scene 4 {MARKUP}")
    upload_file(other_page, video)
    submit_question(other_page, "scene 9")
    for session_page, expected_text, other_text in (
        (page, MARKUP, "scene 9"),
        (other_page, "scenes.mp4 · scene 9", "talk.mp4"),
    ):
        wait_for_results(session_page, expected_text)
        assert other_text not in session_page.content()
    assert page.title() == "Temporal Working Memory"
    assert not page.locator("#results b, img[src=x]").count()
    url = page.url + page.get_by_role("link", name="Save frames").get_attribute("href")
    token = Path(url).parent.name
    assert token not in other_page.content()
    for invalid_url in (url.replace(token, token[:-1]), url.replace("frames.zip", "clip_99.mp4")):
        assert other_page.request.get(invalid_url).status == 404


def test_lecture_example_on_click_shows_transcript_line(page, pipeline, monkeypatch):
    install_word_encoder(monkeypatch)
    transcript_lines = [Line(1, 5, "Welcome to beekeeping."), Line(28, 31, "The market <b>")]
    monkeypatch.setattr(pipeline.memory.encoders.transcriber, "transcribe", lambda *_: transcript_lines)
    page.get_by_role("button", name="about the market").click()
    wait_for_results(page, "lecture.mp4")
    expect(page.locator(".twm-moments li").first).to_contain_text("Said, 0:28 The market <b>")
    expect(page.locator(".twm-kind").first).to_have_text("speech")
    assert not page.locator(".twm-bar").count()
    page.wait_for_function("document.querySelector('#player video')?.videoWidth > 0")


def test_page_with_invalid_upload_shows_message_and_recovers(page, video, tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    (tmp_path / "list.m3u8").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{page.url}a.ts\n")
    submit_question(page, "a cat")
    expect(page.locator(".twm-status")).to_contain_text("Upload a video")
    upload_file(page, tmp_path / "list.m3u8")
    expect(page.locator(".twm-status")).to_contain_text("Cannot read list.m3u8: it is a playlist")
    assert not page.locator("video").count()
    upload_file(page, tmp_path / "notes.mp4")
    submit_question(page, "a cat")
    expect(page.locator(".twm-status")).to_contain_text("Cannot read notes.mp4: it is not a video")
    clear_upload(page)
    (tmp_path / "big.mp4").write_bytes(bytes(2 << 20))
    page.locator("#upload input[type=file]").set_input_files(tmp_path / "big.mp4")
    expect(page.get_by_text("maximum allowed size").first).to_be_visible()
    expect(page.locator("#upload").get_by_text("Error")).to_be_hidden()
    upload_file(page, video)
    submit_question(page, "")
    wait_for_results(page, "Overview")
    assert page.locator(".twm-answer").count() == 2
    assert not page.locator(".twm-padding").count()
