"""Fixtures for all tests: tiny models, generated videos, a mock Hub, and new processes."""

import gc
import json
import os
import socket
import subprocess
import sys
import threading
from functools import cache

import pytest
from cachetools import LRUCache, cached
from filelock import FileLock
from huggingface_hub import HfApi, constants
from hypothesis import settings

from twm_hf import Host, TWMModel, TWMProcessor, WorkingMemory
from twm_hf.encoders.ocr_engine import DEFAULT_RECOGNIZER, OcrEngine
from twm_hf.model.auxiliary_models import DEFAULT_AUXILIARY_MODELS
from twm_hf.model.base_checkpoint import save_base_checkpoint

from . import forks, tiny
from .hosts import tiny_hosts
from .media import cases as media_cases
from .mock_hub import MockHub
from .random_encoders import patch_visual_evidence, restore_visual_evidence
from .stubs import create_stubbed_memory
from .tiny_audio import save_sound_encoder
from .videos import generate_tone, write_video

# For the workers and their subprocesses. Threads that spin while they wait would take the other worker's core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the real-weight tests as slow, and put them first, so that one worker loads the models."""
    for item in items:
        if item.get_closest_marker("real_weights"):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: not item.get_closest_marker("real_weights"))


def pytest_collection_finish():
    """Exclude the imported libraries' objects from garbage collection, which saves time."""
    gc.freeze()


def pytest_unconfigure():
    """Extension modules report leaks unless their objects are collected at the end."""
    gc.unfreeze()


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory, worker_id):
    """One directory for all workers of a run."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TWM_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A function from a name in `tiny.ENCODERS` to the directory of that tiny encoder."""
    return cache(lambda name: tiny.save_encoder(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def auxiliary_model_paths(encoder, tmp_path_factory):
    """Tiny models' directories, by their key in `DEFAULT_AUXILIARY_MODELS`."""
    sounds = save_sound_encoder(tmp_path_factory.mktemp("sound_encoder"))
    return {"transcriber": encoder("whisper"), "speech_matcher": encoder("bert"), "sound_encoder": sounds}


@pytest.fixture(autouse=True)
def no_downloads(request, monkeypatch, auxiliary_model_paths):
    """Make tiny models the defaults, unless the test asks for real weights."""
    if not request.node.get_closest_marker("real_weights"):
        for role, path in auxiliary_model_paths.items():
            monkeypatch.setitem(DEFAULT_AUXILIARY_MODELS, role, str(path))


@pytest.fixture(scope="session", autouse=True)
def shared_ocr_models():
    """Load the default OCR models once, and detect the lines of each distinct frame once."""
    load_models = OcrEngine.load_models
    load_default_models = cache(lambda: load_models(OcrEngine()))

    def load_shared_models(engine):
        return load_default_models() if engine.recognizer == DEFAULT_RECOGNIZER else load_models(engine)

    cache_by_frame = cached(LRUCache(256), key=lambda _, frame: (frame.shape, frame.tobytes()), lock=threading.Lock())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OcrEngine, "load_models", load_shared_models)
        patch.setattr(OcrEngine, "detect_lines", cache_by_frame(OcrEngine.detect_lines))
        yield


@pytest.fixture(scope="session", autouse=True)
def matching_random_encoders():
    """Make tiny random encoders find every text query. Stub backends and real weights are not affected."""
    with pytest.MonkeyPatch.context() as patch:
        patch_visual_evidence(patch)
        yield


@pytest.fixture
def unpatched_visual_evidence(monkeypatch):
    """Turn off `matching_random_encoders`, for a test of a tiny encoder's own confidence."""
    restore_visual_evidence(monkeypatch)


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    directory = tmp_path_factory.mktemp("host")
    for part in tiny_hosts.build_seeded_host(tiny_hosts.build_smolvlm):
        part.save_pretrained(directory)
    return str(directory)


@pytest.fixture
def memory(encoder):
    return WorkingMemory.from_pretrained(encoder("siglip"))


@pytest.fixture
def stubbed_memory(encoder):
    """A memory in which the query "scene 7" matches the frames of `render_scene(7)`. See `SceneBackend`."""
    return create_stubbed_memory(encoder("siglip"))


@pytest.fixture(scope="session")
def real_memory(shared_directory):
    return WorkingMemory.from_pretrained(cache_dir=shared_directory / "real_cache")


@pytest.fixture(scope="session")
def real_host():
    return Host.from_pretrained()


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    """Sixty scenes in six minutes."""
    return write_video(tmp_path_factory.mktemp("video") / "scenes.mp4", [(seed, 6) for seed in range(60)])


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """Twelve clips, each with its own picture, tone and two texts."""
    directory = tmp_path_factory.mktemp("clips")
    rows = ["video,text"]
    for seed, letter in enumerate("abcdefghijkl"):
        write_video(
            directory / f"{letter}.mp4", [(seed, 11)], fps=2, sound=generate_tone(200 * 1.3**seed, 11), aac=True
        )
        rows += [f"{letter}.mp4,{letter * 4}", f"{letter}.mp4,{letter * 7}"]
    (directory / "clips.csv").write_text("\n".join(rows))
    return directory / "clips.csv"


@pytest.fixture(scope="session")
def cases(shared_directory):
    """The entries of cases.json by file name, each with its path."""
    directory = shared_directory / "cases"
    with FileLock(shared_directory / "cases.lock"):
        if not (directory / "cases.json").exists():
            media_cases.main([str(directory)])
    return {
        case["file"]: case | {"path": directory / case["file"]}
        for case in json.loads((directory / "cases.json").read_bytes())
    }


@pytest.fixture
def local_hub(monkeypatch, tmp_path):
    """A mock of the Hub, from which this process downloads."""
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr("transformers.utils.hub._hf_api", HfApi(hub.address))
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", hub.address)
        yield hub
        hub.shutdown()


@pytest.fixture
def hub_encoder(local_hub, encoder):
    """The name under which `local_hub` serves the tiny SigLIP."""
    local_hub.add_repository("org/encoder", encoder("siglip"))
    return "org/encoder"


@pytest.fixture
def tiny_base_checkpoint(hub_encoder, tmp_path):
    """A directory in the layout of the base checkpoint, with a changed scoring head. It refers to `hub_encoder`."""
    model = TWMModel.from_encoders(hub_encoder)
    model.scoring_head.spans.set_values(mean_weight=0.25)
    save_base_checkpoint(model, TWMProcessor.from_encoders(hub_encoder), tmp_path / "base_checkpoint")
    return tmp_path / "base_checkpoint"


def extend_environment(variables):
    return os.environ | {"HF_HUB_ETAG_TIMEOUT": "600"} | variables


@pytest.fixture(scope="session")
def python():
    """A function that runs a new Python process, and returns the last line that it printed."""

    def run_python(*arguments, **environment):
        process = subprocess.run(
            [sys.executable, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=extend_environment(environment),
            stdin=subprocess.DEVNULL,
            timeout=300,
        )
        assert process.returncode == 0, process.stderr[-4000:]
        return process.stdout.strip().rpartition("\n")[2]

    return run_python


@pytest.fixture(scope="session")
def fork():
    """Like `python`, and quicker: torch is imported already."""
    return lambda *arguments, **environment: forks.run(arguments, [extend_environment(environment)])


@pytest.fixture
def rendezvous_environment():
    """The variables by which processes on this machine find each other."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    return address | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def launch(rendezvous_environment):
    """Like `fork`, in two processes with the variables that `accelerate launch` sets."""
    world = rendezvous_environment | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    ranks = [extend_environment(world | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    return lambda *arguments: forks.run(arguments, ranks)
