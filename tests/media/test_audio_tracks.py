"""Audio tracks: their duration, selection and downmixing, and concatenated or corrupt audio."""

import io
from functools import cache
from unittest.mock import patch

import av
import numpy as np
import pytest

from twm_hf import FeatureCache, FrameList
from twm_hf.media import MediaError
from twm_hf.media.mono import as_mono
from twm_hf.media.reader import MediaReader
from twm_hf.storage.wav import to_wav

from ..videos import generate_tone, render_scene, write_video
from .cases import AAC, H264, run_ffmpeg
from .joins import find_tone_starts

NO_CACHE = FeatureCache(False)
# FFmpeg options for a test pattern. The placeholder is its duration in seconds.
VIDEO_INPUT = "-f lavfi -i testsrc2=s=64x48:r=5:d={}"


def build_tone_input(tone_start, duration, sample_rate=48_000):
    """Return FFmpeg options for `duration` seconds of silence with a tone of 0.3 s at `tone_start`."""
    expression = f"0.5*sin(2000*PI*t)*between(t,{tone_start},{tone_start}+0.3)"
    return f"-f lavfi -i \"aevalsrc='{expression}':d={duration}:s={sample_rate}\""


def write_podcast(path):
    """Write one still image and 20 s of audio with a tone at 18 s."""
    run_ffmpeg(VIDEO_INPUT.format(0.2), build_tone_input(18, 20), H264, AAC, path)
    return path


def write_bilingual_video(path):
    """Write an English track with a tone at 1 s, and a default German track with a tone at 3 s."""
    tags = "-metadata:s:a:0 language=eng -metadata:s:a:1 language=ger -disposition:a:0 0 -disposition:a:1 default"
    run_ffmpeg(
        VIDEO_INPUT.format(4),
        build_tone_input(1, 4),
        build_tone_input(3, 4),
        "-map 0 -map 1 -map 2",
        H264,
        AAC,
        tags,
        path,
    )
    return path


def write_panned_tone(path, layout="stereo|c0=c0|c1=-1*c0"):
    """Write a tone of 2 s through FFmpeg's pan filter `layout`. By default, the second channel is inverted."""
    run_ffmpeg(VIDEO_INPUT.format(2), f"-f lavfi -i sine=d=2 -af 'pan={layout}'", H264, "-c:a pcm_s16le", path)
    return path


def write_corrupt_audio(path, codec):
    """Write a tone of 6 s. The packets from 1 s to 2 s are random after their first 0 to 7 bytes."""
    run_ffmpeg(VIDEO_INPUT.format(6), "-f lavfi -i sine=d=6", H264, f"-c:a {codec}", path)
    with av.open(path) as container:
        packets = [bytes(packet) for packet in container.demux(audio=0) if 1 < (packet.pts or 0) * packet.time_base < 2]
    data = path.read_bytes()
    generator = np.random.default_rng(0)
    for packet_index, packet in enumerate(packets):
        intact_length = packet_index % 8
        corrupt_packet = packet[:intact_length] + generator.bytes(len(packet) - intact_length)
        data = data.replace(packet, corrupt_packet, 1)
    path.write_bytes(data)
    return path


def read_all_audio(reader):
    return next(reader.audio.read([(0, reader.duration)], 16_000))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv", "avi"])
def test_media_reader_with_audio_longer_than_video_has_audio_duration(tmp_path, suffix):
    reader = MediaReader(write_podcast(tmp_path / f"talk.{suffix}"), NO_CACHE)
    timeline = reader.video.timeline
    assert reader.duration == timeline.duration
    assert timeline.duration == pytest.approx(20, abs=0.1)
    assert timeline.find_frames_in(15, 20) == slice(0, 1)
    (samples,) = reader.audio.read([(15, 20)], 16_000)
    assert find_tone_starts(samples) == pytest.approx([3], abs=0.05)


@pytest.mark.parametrize("name", ["audio_long.mkv", "start_offset.ts", "song.mp3"])
def test_media_reader_with_cached_metadata_does_not_reopen_file(cases, tmp_path, name):
    with patch.object(av, "open", wraps=av.open) as open_spy:
        first_reader = MediaReader(cases[name]["path"], FeatureCache(tmp_path))
        second_reader = MediaReader(cases[name]["path"], FeatureCache(tmp_path))
        assert second_reader.duration == first_reader.duration
        assert second_reader.audio.origin == first_reader.audio.origin
    assert open_spy.call_count == 1


@cache
def encode_audio_part(options, sample_rate):
    """Return 3 s of audio with a tone at 2 s, encoded with the FFmpeg `options`."""
    return run_ffmpeg(build_tone_input(2, 3, sample_rate), options, "pipe:1")


@pytest.mark.parametrize("sample_rates", [(48_000, 48_000, 48_000), (48_000, 16_000, 24_000), (16_000, 48_000, 16_000)])
@pytest.mark.parametrize(
    "options",
    ["-f mp3", "-f mp3 -id3v2_version 0", f"{AAC} -f adts", "-c:a libvorbis -f ogg", "-f opus", f"{AAC} -f mpegts"],
)
def test_read_with_concatenated_audio_returns_each_part_in_sequence(options, sample_rates):
    reader = MediaReader(b"".join(encode_audio_part(options, sample_rate) for sample_rate in sample_rates), NO_CACHE)
    starts = find_tone_starts(read_all_audio(reader))
    # Each part keeps its encoder's delay and padding.
    assert np.diff([-1, *starts, reader.duration + 2]) == pytest.approx([3] * 4, abs=0.15)
    for start in starts:
        (samples,) = reader.audio.read([(start - 0.1, start + 0.5)], 16_000)
        assert find_tone_starts(samples) == pytest.approx([0.1], abs=0.02)
        assert samples[2400:5600].std() == pytest.approx(0.5 / 2**0.5, rel=0.1)


def test_read_with_cover_art_between_concatenated_songs_skips_it(cases):
    song = cases["song.mp3"]["path"].read_bytes()
    # The cover art in this ID3 tag consists of valid MP3 frames.
    cover_art = song[-5000:]
    id3_tag = b"ID3\3\0\0\0\0\x40\0APIC" + cover_art.ljust(8188, b"\0")
    untagged_song = song[song.index(b"\xff\xfb") :]
    reader = MediaReader(song + id3_tag + untagged_song, NO_CACHE)
    assert find_tone_starts(read_all_audio(reader)) == pytest.approx([2, 6], abs=0.08)


@pytest.mark.parametrize(
    ("layout", "expected_gain"),
    [("stereo|c0=c0|c1=-1*c0", 1), ("stereo|c0=c0|c1=-0.5*c0", 0.75), ("stereo|c0=c0|c1=c0", 1), ("stereo|c0=c0", 0.5)],
)
def test_read_with_any_channel_phase_downmixes_without_cancellation(tmp_path, layout, expected_gain):
    samples = read_all_audio(MediaReader(write_panned_tone(tmp_path / "a.mkv", layout), NO_CACHE))
    assert samples[1600:-1600].reshape(-1, 1600).std(axis=1) == pytest.approx(expected_gain * 0.125 / 2**0.5, rel=0.02)
    assert np.abs(np.diff(samples)).max() < 0.03


def test_as_mono_with_two_channels_averages_them_in_phase():
    first = generate_tone(440, 1)
    second = generate_tone(700, 1)
    assert as_mono(np.stack([first, -first])) == pytest.approx(first)
    assert as_mono(np.stack([first, second], axis=1)) == pytest.approx((first + second) / 2, abs=1e-6)


@pytest.mark.parametrize("codec", ["aac -aac_coder fast", "ac3", "eac3"])
def test_read_with_corrupt_packets_decodes_other_packets(tmp_path, codec):
    reader = MediaReader(write_corrupt_audio(tmp_path / "a.mkv", codec), NO_CACHE)
    rms_per_half_second = read_all_audio(reader).reshape(-1, 8000).std(axis=1)
    assert rms_per_half_second[[0, *range(5, 12)]] == pytest.approx(0.088, abs=0.01)


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "ts"])
def test_media_reader_with_audio_track_selects_by_index_or_language(tmp_path, suffix):
    path = write_bilingual_video(tmp_path / f"a.{suffix}")
    # MPEG-TS does not store the default flag, so its first track is the default.
    default_tone_time = 1 if suffix == "ts" else 3
    tone_times = {0: 1, 1: 3, "1": 3, "en": 1, "EN-us": 1, "de": 3, "deu": 3, "ger": 3, None: default_tone_time}
    readers = {track: MediaReader(path, FeatureCache(tmp_path), audio_track=track) for track in tone_times}
    assert {track: round(*find_tone_starts(read_all_audio(reader))) for track, reader in readers.items()} == tone_times
    assert readers["en"].audio.identity == readers[0].audio.identity
    assert readers["en"].audio.identity != readers[1].audio.identity
    for track in (2, -1, "fr", "not a tag", ""):
        with pytest.raises(MediaError, match=r"no audio track .* 0 \(eng, aac\), 1 \(ger, aac\)"):
            MediaReader(path, NO_CACHE, audio_track=track)
    with pytest.raises(TypeError, match="audio_track"):
        MediaReader(path, NO_CACHE, audio_track=1.0)


def test_media_reader_with_audio_track_but_no_audio_raises(cases):
    for video in (cases["no_audio.mp4"]["path"], FrameList([render_scene(0)])):
        with pytest.raises(MediaError, match="no sound"):
            MediaReader(video, NO_CACHE, audio_track=0)


def test_media_reader_with_several_programs_reads_audio_of_video_program(tmp_path):
    programs = "-map 0 -map 1 -map 2 -program st=0 -program st=1:st=2"
    path = tmp_path / "a.ts"
    run_ffmpeg(build_tone_input(1, 4), VIDEO_INPUT.format(4), build_tone_input(3, 4), programs, H264, AAC, path)
    assert find_tone_starts(read_all_audio(MediaReader(path, NO_CACHE))) == pytest.approx([3], abs=0.05)


def test_media_reader_with_unsupported_audio_codec_reports_it(tmp_path):
    wav = to_wav(generate_tone(440, 1))
    wav_with_unknown_format_tag = wav[:20] + b"\x34\x12" + wav[22:]
    with pytest.raises(MediaError, match="audio codec is not supported"):
        MediaReader(wav_with_unknown_format_tag, NO_CACHE)

    path = write_video(tmp_path / "a.mkv", [(0, 2)], sound=generate_tone(440, 2))
    video = path.read_bytes().replace(b"A_AAC", b"A_XYZ")
    with pytest.warns(UserWarning, match="audio codec is not supported"):
        assert MediaReader(video, NO_CACHE).audio is None
    with pytest.raises(MediaError, match="codec not supported"):
        MediaReader(video, NO_CACHE, audio_track=0)


def test_media_reader_with_file_object_supports_interleaved_video_and_audio_reads(cases):
    reader = MediaReader(io.BytesIO(cases["prores.mov"]["path"].read_bytes()), NO_CACHE)
    spans = [(start / 2, start / 2 + 0.5) for start in range(8)]
    frames_and_samples = zip(reader.video.read(np.arange(8) * 12), reader.audio.read(spans, 16_000), strict=True)
    samples = np.concatenate([span_samples for _, span_samples in frames_and_samples])
    assert find_tone_starts(samples) == pytest.approx([2], abs=0.01)
