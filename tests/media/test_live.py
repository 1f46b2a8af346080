"""Reading live sources: pipes, TCP, HTTP and HLS."""

import io
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from twm_hf.media import MediaError
from twm_hf.media.live import AudioChunk, EndOfStream, LiveFrame, read_live

from ..tiers import mark_slow_except
from .cases import AAC, H264, Clip, read_time_code, run_ffmpeg
from .joins import JOINS, OTHER_IDS, TS, concatenate_parts, encode_to_bytes, find_tone_starts
from .test_audio_tracks import (
    build_tone_input,
    write_bilingual_video,
    write_corrupt_audio,
    write_panned_tone,
    write_podcast,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere FFmpeg uses the system's trust store.")


class Pipe(io.BytesIO):
    """Bytes that can only be read sequentially."""

    def seekable(self):
        return False


class DecodedStream(NamedTuple):
    """The output of `read_live`, with the audio resampled to 16 kHz."""

    frames: list[LiveFrame]
    frame_times: np.ndarray
    samples: np.ndarray
    duration: float

    def read_time_codes(self):
        """Return the time that is drawn in each frame."""
        return np.array([read_time_code(frame.pixels(frame.size)) for frame in self.frames])


def read_stream(source, **options):
    """Read `source` to its end, sampling two frames per second."""
    events = list(read_live(source, 0.5, input_format=None, timeout_seconds=5, **options))
    assert isinstance(events[-1], EndOfStream)
    duration = events[-1].seconds
    frames = [event for event in events if isinstance(event, LiveFrame)]
    chunks = [event for event in events if isinstance(event, AudioChunk)]

    sample_times = np.arange(round(duration * 16_000)) / 16_000
    samples = np.zeros(len(sample_times))
    for chunk in chunks:
        chunk_times = chunk.seconds + np.arange(len(chunk.samples)) / chunk.sample_rate
        samples += np.interp(sample_times, chunk_times, chunk.samples, 0, 0)
    return DecodedStream(frames, np.array([frame.seconds for frame in frames]), samples, duration)


def assert_stream_matches(source, clips):
    """Assert that `source` plays the 4 s `clips` in order, without drift, each with its tone at its frame for 2 s."""
    stream = read_stream(source)
    assert stream.duration == pytest.approx(4 * len(clips), abs=0.15 * len(clips))
    assert np.diff([0, *stream.frame_times, stream.duration]).max() < 0.8

    time_codes = stream.read_time_codes()
    expected_tone_times = []
    for clip_index, clip in enumerate(clips):
        delays = (stream.frame_times - time_codes)[time_codes // 4 == clip_index]
        max_drift = 0.05 if clip.file == "a.mpg" else 0.002
        assert np.ptp(delays) < max_drift
        if clip.audio:
            expected_tone_times.append(4 * clip_index + 2 + delays[0])
    assert find_tone_starts(stream.samples) == pytest.approx(expected_tone_times, abs=0.04)


@pytest.mark.parametrize(
    "name", mark_slow_except(JOINS, "ts restarts", "ts wraps", "ts changes codecs", "ps restarts", "ogg is chained")
)
def test_read_live_with_concatenated_stream_yields_all_parts_in_sync(name):
    assert_stream_matches(Pipe(concatenate_parts(name)), JOINS[name])


def test_read_live_with_restarted_matroska_yields_both_parts():
    clip = Clip("a.mkv", "", options="-f matroska -live 1", piped=True)
    assert_stream_matches(Pipe(encode_to_bytes(clip) + encode_to_bytes(replace(clip, first_code=4))), [clip, clip])


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
def test_read_live_with_single_still_image_yields_all_audio(tmp_path, suffix):
    data = write_podcast(tmp_path / f"a.{suffix}").read_bytes()
    events = list(read_live(Pipe(data), 1, input_format=None, timeout_seconds=0))
    frame_times = [event.seconds for event in events if isinstance(event, LiveFrame)]
    sample_count = sum(len(event.samples) for event in events if isinstance(event, AudioChunk))
    assert frame_times == pytest.approx([0], abs=0.05)
    assert sample_count / 48_000 == pytest.approx(20, abs=0.1)
    assert events[-1].seconds == pytest.approx(20, abs=0.1)


def test_read_live_with_inverted_channel_downmixes_without_cancellation(tmp_path):
    data = write_panned_tone(tmp_path / "a.mkv").read_bytes()
    assert read_stream(Pipe(data)).samples.std() == pytest.approx(0.088, abs=0.002)


@pytest.mark.parametrize("codec", ["aac -aac_coder fast", "ac3"])
def test_read_live_with_corrupt_audio_packets_reads_to_end(tmp_path, codec):
    stream = read_stream(Pipe(write_corrupt_audio(tmp_path / "a.mkv", codec).read_bytes()))
    assert stream.duration == 6
    assert stream.samples[48_000:].std() == pytest.approx(0.088, abs=0.01)


def test_read_live_with_audio_track_selects_by_index_or_language(tmp_path):
    data = write_bilingual_video(tmp_path / "a.mkv").read_bytes()
    streams = [read_stream(Pipe(data), audio_track=track) for track in (None, 0, "en", "de")]
    assert [round(*find_tone_starts(stream.samples)) for stream in streams] == [3, 1, 1, 3]
    with pytest.raises(MediaError, match=r"no audio track 'fr' .* 0 \(eng, aac\), 1 \(ger, aac\)"):
        read_stream(Pipe(data), audio_track="fr")


def test_read_live_with_nginx_rtmp_signature_decodes_flv():
    clip = Clip("a.flv", "")
    data = encode_to_bytes(clip)
    # FFmpeg detects the server by this signature, 40 bytes after the FLV header.
    signature = b"NGINX RTMP"
    offset = int.from_bytes(data[5:9], "big") + 40
    assert_stream_matches(Pipe(data[:offset] + signature + data[offset + len(signature) :]), [clip])


class FileRequestHandler(SimpleHTTPRequestHandler):
    """Serves a directory with range requests, redirects /moved/list, and proxies CONNECT to `server.target_port`."""

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        path = Path(self.translate_path(self.path))
        if self.path == "/moved/list":
            self.send_response(302)
            self.send_header("Location", "/list.m3u8")
            self.end_headers()
        elif path.is_file():
            self.send_body(path.read_bytes())
        else:
            self.send_error(404)

    def send_body(self, data):
        """Send `data`, or the part that the Range header requests."""
        first_byte = 0
        last_byte = len(data) - 1
        range_match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if range_match:
            first_byte = int(range_match[1])
            last_byte = int(range_match[2] or last_byte)
        self.send_response(206 if range_match else 200)
        self.send_header("Content-Range", f"bytes {first_byte}-{last_byte}/{len(data)}")
        self.send_header("Content-Length", last_byte + 1 - first_byte)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(data[first_byte : last_byte + 1])

    def do_CONNECT(self):
        self.server.requested_paths.append(self.path)
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=relay_bytes, args=(self.connection, target), daemon=True).start()
            relay_bytes(target, self.connection)

    def log_message(self, *_):
        pass


def relay_bytes(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)


@contextmanager
def serve_directory(directory, certificate=None):
    """Serve `directory` on the loopback interface, over HTTPS if there is a `certificate`. Record request paths."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(FileRequestHandler, directory=directory)) as server:
        scheme = "https" if certificate else "http"
        server.address = f"{scheme}://127.0.0.1:{server.server_port}"
        server.requested_paths = []
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """The path of a self-signed certificate for 127.0.0.1. Its key has the suffix .key."""
    if not shutil.which("openssl"):
        pytest.skip("Creating a certificate requires openssl.")
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    files = ["-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run(
        ["openssl", *options.split(), "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True
    )
    return path


def write_hls(directory, options=""):
    """Write the clip `TS` to `directory` as list.m3u8, with segments of 1 s and additional FFmpeg `options`."""
    (directory / "a.ts").write_bytes(encode_to_bytes(TS))
    run_ffmpeg("-i", directory / "a.ts", f"-c copy -hls_time 1 -hls_list_size 0 {options} '{directory / 'list.m3u8'}'")


def test_read_live_with_http_url_decodes_concatenated_ts_and_unfragmented_mp4(tmp_path):
    (tmp_path / "a.ts").write_bytes(concatenate_parts("ts changes codecs"))
    mp4_clip = Clip("a.mp4", "")
    (tmp_path / "a.mp4").write_bytes(encode_to_bytes(mp4_clip))
    with serve_directory(tmp_path) as server:
        assert_stream_matches(f"{server.address}/a.ts", JOINS["ts changes codecs"])
        assert server.requested_paths == ["/a.ts"]
        assert_stream_matches(f"{server.address}/a.mp4", [mp4_clip])


def test_read_live_with_tcp_url_decodes_concatenated_stream():
    def send_stream():
        with server.accept()[0] as connection:
            connection.sendall(concatenate_parts("ts changes ids"))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_stream, daemon=True).start()
        assert_stream_matches(f"tcp://127.0.0.1:{server.getsockname()[1]}", JOINS["ts changes ids"])


@linux_only
def test_read_live_with_https_url_requires_trusted_certificate(tmp_path, monkeypatch, certificate):
    (tmp_path / "a.ts").write_bytes(encode_to_bytes(TS))
    with serve_directory(tmp_path, certificate) as server, serve_directory(tmp_path) as proxy:
        with pytest.raises(MediaError, match="certificate"):
            read_stream(f"{server.address}/a.ts")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert_stream_matches(f"{server.address}/a.ts", [TS])
        proxy.target_port = server.server_port
        monkeypatch.setenv("http_proxy", proxy.address)
        assert_stream_matches(f"{server.address}/a.ts", [TS])
        assert proxy.requested_paths == [f"127.0.0.1:{server.server_port}"]


@linux_only
@pytest.mark.parametrize(
    "options",
    ["", "-hls_flags single_file", "-bsf:a aac_adtstoasc -hls_segment_type fmp4", "-hls_key_info_file key.txt"],
)
def test_read_live_with_redirected_https_playlist_decodes_segments(tmp_path, monkeypatch, certificate, options):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    Path("key.bin").write_bytes(bytes(range(16)))
    Path("key.txt").write_text("key.bin\nkey.bin\n")
    write_hls(tmp_path, options)
    with serve_directory(tmp_path, certificate) as server:
        assert_stream_matches(f"{server.address}/moved/list", [TS])


def build_playlist(*entries):
    """Return an HLS playlist of `entries`, each a tag or the URI of a segment of 4 s."""
    lines = [entry if entry.startswith("#") else f"#EXTINF:4,\n{entry}" for entry in entries]
    return "\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:4", *lines, "#EXT-X-ENDLIST\n"])


def test_read_live_with_hls_discontinuities_yields_all_parts(tmp_path):
    clips = [TS, replace(TS, options=OTHER_IDS, first_code=4), replace(TS, first_code=8)]
    for clip_index, clip in enumerate(clips):
        (tmp_path / f"{clip_index}.ts").write_bytes(encode_to_bytes(clip))
    discontinuity = "#EXT-X-DISCONTINUITY"
    (tmp_path / "list.m3u8").write_text(build_playlist("0.ts", discontinuity, "1.ts", discontinuity, "2.ts"))
    with serve_directory(tmp_path) as server:
        assert_stream_matches(f"{server.address}/list.m3u8", clips)


def test_read_live_with_hls_subtitle_and_ac3_renditions_decodes_video_and_audio(tmp_path):
    (tmp_path / "a.ts").write_bytes(encode_to_bytes(Clip("a.ts", "", audio=None, options="-muxdelay 0")))
    (tmp_path / "a.ac3").write_bytes(run_ffmpeg(build_tone_input(2, 4), "-f ac3 pipe:1"))
    (tmp_path / "a.vtt").write_text("WEBVTT\n\n00:00.500 --> 00:01.500\nHello\n")
    for suffix in ("ts", "ac3", "vtt"):
        (tmp_path / f"{suffix}.m3u8").write_text(build_playlist(f"a.{suffix}"))
    (tmp_path / "list.m3u8").write_text(
        '#EXTM3U\n#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="a",URI="ac3.m3u8"\n'
        '#EXT-X-MEDIA:TYPE=SUBTITLES,GROUP-ID="s",NAME="s",URI="vtt.m3u8"\n'
        '#EXT-X-STREAM-INF:BANDWIDTH=1,AUDIO="a",SUBTITLES="s"\nts.m3u8\n'
    )
    with serve_directory(tmp_path) as server:
        assert_stream_matches(f"{server.address}/list.m3u8", [TS])


def test_read_live_with_hls_variants_downloads_only_largest(tmp_path):
    lines = ["#EXTM3U"]
    for width, tone_time in ((64, 10), (128, 20), (96, 30)):
        source = (
            f"-f lavfi -i testsrc2=s={width}x48:r=5:d=40 {build_tone_input(tone_time, 40, 8000)} {H264} -g 10 {AAC}"
        )
        run_ffmpeg(source, f"-hls_time 2 -hls_list_size 0 '{tmp_path / f'{width}_.m3u8'}'")
        lines += [f"#EXT-X-STREAM-INF:BANDWIDTH={width}", f"{width}_.m3u8"]
    (tmp_path / "list.m3u8").write_text("\n".join(lines))
    with serve_directory(tmp_path) as server:
        stream = read_stream(f"{server.address}/list.m3u8")
    assert {frame.size for frame in stream.frames} == {(128, 48)}
    assert stream.duration == 40
    assert find_tone_starts(stream.samples) == pytest.approx([20], abs=0.05)
    # FFmpeg probes the first segments of every variant, so only the later ones are compared.
    late_segment_paths = [path for path in server.requested_paths if re.search(r"_1\d\.ts", path)]
    assert late_segment_paths == [f"/128_{segment_index}.ts" for segment_index in range(10, 20)]


@pytest.mark.parametrize("scheme", ["file://", "crypto+file://", "crypto:"])
def test_read_live_with_local_file_in_network_playlist_raises(tmp_path, scheme):
    (tmp_path / "a.ts").write_bytes(encode_to_bytes(TS))
    (tmp_path / "list.m3u8").write_text(build_playlist(f"{scheme}{tmp_path / 'a.ts'}"))
    with serve_directory(tmp_path) as server, pytest.raises(MediaError):
        read_stream(f"{server.address}/list.m3u8")


@linux_only
def test_read_live_with_missing_hls_segment_raises_only_for_last_segment(tmp_path):
    write_hls(tmp_path)
    with serve_directory(tmp_path) as server:
        (tmp_path / "list1.ts").unlink()
        stream = read_stream(f"{server.address}/list.m3u8")
        assert stream.duration == 4
        assert stream.read_time_codes() == pytest.approx(stream.frame_times)
        (tmp_path / "list3.ts").unlink()
        with pytest.raises(MediaError, match=r"broke off .*404"):
            read_stream(f"{server.address}/list.m3u8")


@linux_only
def test_read_live_with_srt_url_raises_with_workaround():
    with (
        socket.socket(type=socket.SOCK_DGRAM) as udp_socket,
        pytest.raises(MediaError, match=r"no srt support.*pipe it"),
    ):
        udp_socket.bind(("127.0.0.1", 0))
        read_stream(f"srt://127.0.0.1:{udp_socket.getsockname()[1]}")
