"""Run the code samples of Markdown pages in the current directory, in this process where possible.

Usage: run_samples.py JSON_LIST_OF_PAGES, with the URL of a mock model server in MODEL_ADDRESS.
The last line of output is the number of samples.
"""

import json
import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import gradio
import pytest

from tests.random_encoders import patch_visual_evidence
from twm_hf.cli import main as run_twm
from twm_hf.data import load_manifest, load_moment_queries
from twm_hf.evaluation import intervals

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These commands are skipped, because `.ci/run` itself runs them.
SETUP_COMMAND = re.compile(r"python -m venv |\.venv/bin/pip install |\.venv/bin/pytest ")
# Smaller inputs for commands that would take minutes or hours.
SIZE_REPLACEMENTS = {
    "--labels real/spans.jsonl": "--labels real/spans.jsonl --height 72",
    "make_haystack.py": "make_haystack.py --height 72",
    "src/twm_hf/sample/lecture.mp4": "lecture.mp4",
    "100000": "300",
    "--train-count 200": "--train-count 2",
    "--minutes 2 --videos 30": "--minutes 0.1 --videos 3",
    "long.jsonl --questions": "long.jsonl --most 1 --questions",
    "--seed 7": "--copies 1 --pixels 16",
    "scripts/benchmarks/data/biology_slides.json": "two_slides.json",
    "text.py slides.mp4": "text.py slides.mp4 --frames 1",
    "speech.py talk.mp4": "speech.py short_talk.mp4",
    "transcription.py talk.mp4": "transcription.py short_talk.mp4",
    "--seed 1": "--videos 1 --sounds 1",
    "--minutes 60 --videos 1 --sounds 20": "--minutes 0.5 --videos 1 --sounds 1",
    "data.train=train.jsonl": "data.train=train.jsonl training.num_train_epochs=1 --seeds 1",
    "clip.mp4 hour.mp4 --features select find ask search": "clip.mp4 --features ask",
    "server.py match.mp4": "server.py match.mp4 --rounds 1 --requests 40",
}
# Each command's own tests cover multi-process launches. Here the launched program runs in one process.
LAUNCHER_REPLACEMENTS = {"accelerate launch --multi_gpu -m twm_hf": "twm", "accelerate launch --multi_gpu": "python"}
# From documented addresses to those of this run. `start_proxy` adds the proxy's port.
ADDRESS_REPLACEMENTS = {"http://localhost:8000": os.environ["MODEL_ADDRESS"]}


def apply_replacements(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def start_proxy(arguments):
    """Run `twm serve` on a free loopback port in a thread, and wait until it answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
    ADDRESS_REPLACEMENTS[":8642"] = f":{port}"
    thread = threading.Thread(target=run_twm, args=([*arguments, f"--port={port}"],), daemon=True)
    thread.start()
    while True:
        assert thread.is_alive()
        with socket.socket() as client:
            if client.connect_ex((host, port)) == 0:
                client.sendall(b"GET /v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n")
                assert client.recv(len("HTTP/1.1 200")).endswith(b"200")
                return
        time.sleep(0.1)


def run_script(arguments):
    """Do what `python *arguments` does, in this process."""
    script = arguments[0]
    sys.argv = arguments
    sys.path[0] = os.path.dirname(script)
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as system_exit:
        assert not system_exit.code


def run_command(command):
    command = apply_replacements(command, ADDRESS_REPLACEMENTS | SIZE_REPLACEMENTS | LAUNCHER_REPLACEMENTS)
    program, *arguments = shlex.split(command.removeprefix(".venv/bin/"))
    if program == "twm" and arguments[0] == "serve":
        start_proxy(arguments)
    elif program == "twm":
        assert run_twm(arguments) == 0
    elif program == "python":
        run_script(arguments)
    else:
        subprocess.run(["bash", "-o", "pipefail", "-c", command], check=True)


def run_sample(language, code):
    """Execute a Python or shell sample, or parse a data sample."""
    if language == "python":
        exec(apply_replacements(code, ADDRESS_REPLACEMENTS), {})
    elif language == "bash":
        for command in re.split(r" && |\n", code.strip()):
            if not SETUP_COMMAND.match(command):
                run_command(command)
    elif language == "csv":
        Path("sample.csv").write_text(code)
        load_rows = load_moment_queries if "spans" in code.partition("\n")[0] else load_manifest
        assert len(load_rows("sample.csv")) > 1
    elif language == "json":
        json.loads(code)
    else:
        assert language == "text"


def main():
    # Without this, launching the demo would never return.
    gradio.Blocks.block_thread = lambda _: None
    # The samples' confidence intervals are not checked, so a few resamples suffice.
    intervals.RESAMPLE_COUNT = 20
    patch_visual_evidence(pytest.MonkeyPatch())
    sample_count = 0
    for page in json.loads(sys.argv[1]):
        for language, code in CODE_BLOCK.findall(Path(page).read_text("utf-8")):
            print(f"\n{page}:\n{code}", file=sys.stderr, flush=True)
            run_sample(language, code)
            sample_count += 1
    print(sample_count)


if __name__ == "__main__":
    main()
