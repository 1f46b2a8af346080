import socket
import subprocess
import sys

import numpy as np
import openai
import pytest

from twm_hf import SAMPLE_VIDEO
from twm_hf.hosts.host import DEFAULT_HOST
from twm_hf.media.writing import write_slideshow

from .chat_requests import build_chat, encode_data_url
from .conftest import wait_until


@pytest.mark.real_weights
def test_chat_with_real_upstream_streams_correct_answer(proxy_factory, real_memory, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()

    def is_listening_or_exited():
        with socket.socket() as client:
            return server.poll() is not None or client.connect_ex((host, port)) == 0

    command = f"-m transformers.cli.transformers serve --host {host} --port {port} --dtype float32"
    with subprocess.Popen([sys.executable, *command.split()]) as server:
        try:
            sample_frames = real_memory.open(SAMPLE_VIDEO).read_frames_at(np.array([4, 39, 58]))
            frames = np.stack([frame.pixels for frame in sample_frames])
            # The server splits an image into tiles, and a wide image into a third as many.
            width = frames.shape[2]
            wide_frames = np.pad(frames, [(0, 0), (0, 0), (width, width), (0, 0)])
            video = tmp_path / "a.mp4"
            write_slideshow(wide_frames, video)
            wait_until(is_listening_or_exited, 300)
            proxy = proxy_factory(memory=real_memory, upstream_url=f"http://{host}:{port}")
            chat = build_chat(encode_data_url(video.read_bytes()), "What animal is this?", query="a cat", num_frames=1)
            with openai.OpenAI(base_url=f"{proxy.base_url}/v1", api_key="unused", max_retries=0) as client:
                chunks = client.chat.completions.create(**chat | {"model": DEFAULT_HOST}, max_tokens=12, stream=True)
                assert "cat" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks).lower()
        finally:
            server.kill()
