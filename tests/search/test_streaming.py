"""`StreamingMemory`, with pushed frames and with pipes, files, URLs and devices."""

import gc
import io
import json
import signal
import socket
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from twm_hf import SAMPLE_VIDEO, MediaError, StreamingMemory
from twm_hf.indexing import live_video

from ..media.cases import read_time_code
from ..videos import generate_tone, render_scene, write_video
from .stubs import install_speech_stubs, open_pipe


@pytest.fixture(scope="module")
def transport_stream(tmp_path_factory):
    """The bytes of 90 seconds of MPEG-TS: 15 scenes of six seconds, with audio."""
    path = tmp_path_factory.mktemp("stream") / "live.ts"
    return write_video(path, [(seed, 6) for seed in range(15)], sound=generate_tone(440, 90)).read_bytes()


def push_scenes(stream, seeds, start=0, on_second=lambda: None):
    """Push six seconds of each scene, at 1 fps. Each audio sample is the index of its 5-second segment, over 1000."""
    for second in range(start, start + 6 * len(seeds)):
        stream.push(render_scene(seeds[(second - start) // 6]), second)
        stream.push_audio(np.full(16_000, second // 5 / 1000))
        on_second()


def build_stream(memory, queries, capacity, seeds):
    stream = StreamingMemory(memory, queries, capacity)
    push_scenes(stream, seeds)
    return stream


def stop_after(stream, seconds):
    """Return a `progress` callback that stops `stream` once its duration exceeds `seconds`."""

    def check_duration(duration):
        if duration > seconds:
            stream.stop()

    return check_duration


def test_selection_with_several_queries_equals_separate_streams_and_keeps_best_frame(memory):
    seeds = range(50)
    queries = ["a cat", "the dog", None]
    shared_stream = build_stream(memory, queries, 3, seeds)
    for query in queries:
        assert build_stream(memory, query, 3, seeds).selection().seconds == shared_stream.selection(query).seconds

    selection = shared_stream.selection("a cat")
    assert len(selection) == 3
    assert selection.duration == 300
    for seconds, frame in zip(selection.seconds, selection.frames, strict=True):
        assert (frame == render_scene(int(seconds // 6))).all()
    segment_indices = [samples[100] * 1000 for samples in selection.audio]
    assert segment_indices == pytest.approx([start / 5 for start, _ in selection.audio_spans])
    best_time = selection.seconds[np.argmax(selection.scores)]
    assert any(start <= best_time < end for start, end in selection.audio_spans)

    minimal_stream = build_stream(memory, "a cat", 1, seeds)
    complete_stream = build_stream(memory, "a cat", 60, seeds)
    assert minimal_stream.selection().seconds == complete_stream.selection(num_frames=1).seconds
    offline_selection = memory.select([render_scene(seed) for seed in np.repeat(seeds, 6)], "a cat", 1)
    assert offline_selection.seconds[0] // 6 in {seconds // 6 for seconds in selection.seconds}


@pytest.mark.slow
def test_selection_with_new_query_uses_retained_frames_and_changes_nothing(memory):
    reference_stream = build_stream(memory, "a cat", 4, range(21))
    queried_stream = StreamingMemory(memory, "a cat", 4)
    assert len(queried_stream.selection()) == 0
    push_scenes(queried_stream, range(21), on_second=lambda: queried_stream.selection("a bird"))
    assert queried_stream.selection().seconds == reference_stream.selection().seconds

    selection = queried_stream.selection("a bird", 2)
    assert len(selection) == 2
    assert selection.query == "a bird"
    finished_block_times = {seconds for seconds in selection.seconds if seconds < 120}
    assert finished_block_times <= set(reference_stream.selection(num_frames=99).seconds)


def test_selection_without_query_spans_stream_and_skips_black_frames(memory):
    seconds = build_stream(memory, None, 4, [None] * 5 + list(range(95))).selection().seconds
    assert seconds[0] >= 30
    assert seconds[-1] - seconds[0] > 300
    assert np.diff(seconds).min() > 30


@pytest.mark.slow
@pytest.mark.parametrize("evidence", ["auto", ["auto", "speech"]])
def test_push_for_thirty_minutes_uses_constant_memory(stubbed_memory, monkeypatch, evidence):
    install_speech_stubs(monkeypatch)
    monkeypatch.setattr(live_video, "RECENT_ROW_COUNT", 16)
    stream = StreamingMemory(stubbed_memory, "3", 1, effort=0.25, evidence=evidence)
    allocated_bytes = []
    tracemalloc.start()
    for start in (0, 600, 1200):
        push_scenes(stream, range(100), start)
        gc.collect()
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # Ten minutes are 6 MB of frames and 38 MB of audio.
    assert allocated_bytes[-1] < allocated_bytes[0] + 2e6
    selection = stream.selection()
    assert selection.seconds[0] % 600 // 6 == 3
    assert len(selection.relevance) < 80


def test_selection_with_present_and_absent_queries_predicts_presence_for_each(stubbed_memory):
    stream = build_stream(stubbed_memory, ["4", "500"], 2, range(30))
    present = stream.selection("4")
    assert present.found is True
    assert present.moments[0][:2] == (24, 30)
    absent = stream.selection("500")
    assert absent.found is False
    assert len(absent) == 2


def test_push_with_unix_timestamps_returns_times_on_that_clock(stubbed_memory):
    start = 1_800_000_003
    stream = StreamingMemory(stubbed_memory, "4", 1)
    push_scenes(stream, range(15), start)
    selection = stream.selection()
    assert selection.moments[0][:2] == (start + 24, start + 30)
    assert len(selection.audio) == 2
    assert all(abs(audio_start - selection.seconds[0]) < 10 for audio_start, _ in selection.audio_spans)
    assert all(samples.min() > 0 for samples in selection.audio)


@pytest.mark.parametrize("frame_interval", [1.001, 500], ids=["moving", "still"])
@pytest.mark.parametrize("evidence", [["auto", "speech"], "speech"])
def test_selection_with_speech_from_minutes_ago_finds_it(stubbed_memory, monkeypatch, evidence, frame_interval):
    install_speech_stubs(monkeypatch)
    stream = StreamingMemory(stubbed_memory, ["vaccines", None], 1, evidence=evidence)
    tone = generate_tone(440, 1)
    for second in range(300):
        if second * frame_interval < 300:
            stream.push(render_scene(second // 6), second * frame_interval)
        stream.push_audio(tone if 61 <= second < 64 else np.zeros_like(tone))
    selection = stream.selection("vaccines")
    assert selection.found is True
    assert selection.moments[0].evidence == ("speech",)
    assert [line[:2] for line in selection.lines] == [pytest.approx((61, 64), abs=0.01)]
    assert selection.moments[0][:2] == pytest.approx((61, 64), abs=2.1)
    if frame_interval < 2:
        assert 61 <= selection.seconds[0] < 64
        assert max(np.abs(samples).max() for samples in selection.audio) > 0.2
    assert [line.text for line in stream.selection().lines] == ["On vaccines."]


def test_push_with_reused_buffer_and_invalid_input_keeps_earlier_data(memory):
    stream = StreamingMemory(memory)
    buffer = render_scene(1)
    stream.push(buffer, 0)
    buffer[:] = 0
    stream.push_audio(np.full((48_000, 2), 16_384, np.int16), 0, 48_000)
    with pytest.raises(ValueError, match="must be"):
        stream.push(buffer, 0)
    with pytest.raises(ValueError, match="must be"):
        stream.push(7, 5)
    with pytest.raises(ValueError, match="must be"):
        stream.push_audio(["x"])
    selection = stream.selection()
    assert (selection.frames[0] == render_scene(1)).all()
    assert selection.audio[0][8000] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    "name", ["plain.mp4", "long_gop.mp4", "rotate_90.mp4", "odd_size.webm", "start_offset.ts", "vfr.mkv"]
)
def test_watch_with_piped_file_returns_correct_times(memory, cases, name):
    path = cases[name]["path"]
    stream = StreamingMemory(memory, "a cat", effort=4)
    with open_pipe(path.read_bytes()) as pipe:
        stream.watch(pipe)
    selection = stream.selection()
    file_selection = memory.select(path, num_frames=1)
    assert [read_time_code(frame) for frame in selection.frames] == pytest.approx(selection.seconds, abs=0.002)
    assert selection.frames.shape[1:] == file_selection.frames.shape[1:]
    assert selection.duration == pytest.approx(file_selection.duration, abs=0.1)
    onset_seconds = np.argmax(np.abs(selection.audio[0]) > 0.1) / 16_000
    assert onset_seconds == pytest.approx(2, abs=0.05)


@pytest.mark.slow
def test_watch_with_timestamp_reset_and_second_source_continues_from_duration(memory, transport_stream):
    stream = StreamingMemory(memory)
    with open_pipe(transport_stream * 2) as pipe:
        stream.watch(pipe)
    assert stream.duration == pytest.approx(180, abs=1)
    stream.watch(io.BytesIO(transport_stream), end=200)
    assert stream.duration == 200
    assert 100 < stream.selection().seconds[-1] < 200


def test_stop_between_watch_calls_does_not_cancel_next_call(memory, transport_stream):
    stream = StreamingMemory(memory)
    stream.watch(io.BytesIO(transport_stream), end=10)
    stream.stop()
    stream.watch(io.BytesIO(transport_stream))
    assert stream.duration == pytest.approx(100, abs=0.5)


def test_watch_with_resumed_pipe_equals_single_call(stubbed_memory, transport_stream):
    reference_stream = StreamingMemory(stubbed_memory, "5", 99)
    reference_stream.watch(io.BytesIO(transport_stream))
    stream = StreamingMemory(stubbed_memory, "5", 99)
    with open_pipe(transport_stream) as pipe:
        stream.watch(pipe, end=31.5)
        assert stream.duration == 31.5
        stream.watch(pipe, progress=stop_after(stream, 50))
        stream.watch(pipe)
    expected = reference_stream.selection()
    selection = stream.selection()
    assert selection.to_dict() == expected.to_dict()
    assert selection.cost.frames_decoded == 90
    assert np.array_equal(selection.audio, expected.audio)


def test_watch_with_pipe_resumed_after_other_source_shifts_its_times(stubbed_memory, transport_stream):
    stream = StreamingMemory(stubbed_memory, "12", 1)
    with open_pipe(transport_stream) as pipe:
        stream.watch(pipe, end=30)
        stream.watch(io.BytesIO(transport_stream), end=50)
        stream.watch(pipe)
    assert stream.selection().moments[0][:2] == pytest.approx((92, 98), abs=1.1)


def test_watch_with_growing_file_reads_appended_data(memory, transport_stream, tmp_path):
    stream = StreamingMemory(memory)
    path = tmp_path / "growing.ts"
    midpoint = len(transport_stream) // 2
    with path.open("wb", buffering=0) as file, ThreadPoolExecutor(1) as executor:
        file.write(transport_stream[:midpoint])
        watch_future = executor.submit(stream.watch, path, patience=60, end=80)
        while stream.duration < 30 and not watch_future.done():
            time.sleep(0.02)
        assert len(stream.selection()) > 0
        assert stream.duration < 60
        file.write(transport_stream[midpoint:])
        watch_future.result()
    assert stream.duration == 80


def test_watch_with_interrupted_url_raises_and_keeps_retained_frames(memory, transport_stream):
    stream = StreamingMemory(memory, "a cat", 3)
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as executor:
        _, port = server.getsockname()
        watch_future = executor.submit(stream.watch, f"http://me:secret@127.0.0.1:{port}/key", patience=30)
        connection, _ = server.accept()
        with connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(transport_stream))
            connection.sendall(transport_stream[: len(transport_stream) // 2])
        with pytest.raises(MediaError, match=rf"'http://127.0.0.1:{port}': the stream broke off"):
            watch_future.result()
    assert len(stream.selection()) == 3
    assert 30 < stream.duration < 60


def test_stop_with_endless_device_ends_watch(memory):
    stream = StreamingMemory(memory)
    stream.watch("testsrc=size=64x48:rate=5", input_format="lavfi", progress=stop_after(stream, 70))
    assert stream.duration == 71
    assert stream.selection().frames.shape[1:] == (48, 64, 3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (io.BytesIO(), "not a video stream"),
        (io.BytesIO(b"ffconcat version 1.0\nfile other.mp4\n"), "not a video stream"),
        ("file:///absent.mp4", "must start with"),
        ("absent.ts", "no such file"),
    ],
)
def test_watch_with_invalid_source_raises(memory, source, message):
    with pytest.raises(MediaError, match=message):
        StreamingMemory(memory).watch(source)


@pytest.mark.slow
def test_select_command_on_sigint_prints_selection_from_standard_input(encoder, transport_stream):
    arguments = ["select", "-", "a cat", "-k", "3", "--json", "--model", encoder("siglip")]
    command = [sys.executable, "-m", "twm_hf", *arguments]
    # A shell's background job ignores SIGINT, and its children would inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=restore_sigint) as process:
        process.stdin.write(transport_stream * 3)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        output = json.loads(process.stdout.read())
        assert process.wait(60) == 0
    assert len(output["seconds"]) == 3
    assert output["strategy"] == "stream"
    assert output["duration"] > 90


@pytest.mark.real_weights
def test_watch_with_real_weights_finds_each_standing_query(real_memory):
    stream = StreamingMemory(real_memory, ["a cat", "a rocket"], 1)
    stream.watch(SAMPLE_VIDEO, patience=0)
    assert 38 <= stream.selection("a cat").seconds[0] < 42
    assert 11 <= stream.selection("a rocket").seconds[0] < 20
