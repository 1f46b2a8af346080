import json
import os
import re
import shutil
import sys
import threading
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from json_lines import DATA_DIRECTORY, read_json_lines, write_json_lines

from twm_hf.cli import main
from twm_hf.encoders.suite import DEFAULT_AUXILIARY_MODELS
from twm_hf.hosts.host import DEFAULT_HOST
from twm_hf.model import DEFAULT_ENCODER
from twm_hf.storage.wav import to_wav

from ..data.official import build_avqa_question, write_cmd, write_json, write_msrvtt
from ..mock_hub import MockHub
from ..server.conftest import run_mock_upstream
from ..tiny_package import copy_package
from ..videos import generate_tone

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BENCHMARKS_PAGE = ROOT / "docs/benchmarks.md"
MANUAL_PAGES = [page for page in PAGES if page != BENCHMARKS_PAGE]
# Copied on import, because the `no_downloads` fixture patches the defaults in this process but not in the forked one.
AUXILIARY_MODEL_NAMES = dict(DEFAULT_AUXILIARY_MODELS)
# A Markdown link that is not a URL: its path, and its anchor.
RELATIVE_LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")


def create_symlink(name, target):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).symlink_to(target)


def copy_scripts():
    """Copy the scripts, with the talk shortened to one topic."""
    shutil.copytree(ROOT / "scripts", "scripts")
    topics_path = Path("scripts/benchmarks/data/talk_topics.json")
    talk = json.loads(topics_path.read_bytes())
    write_json(topics_path, talk | {"topics": talk["topics"][:1]})


def write_media_files(clip):
    """Provide every video that the samples name as `clip`, and the subtitles and the audio file that they need."""
    for name in ("match", "lecture", "clip", "camera", "short_talk", "real/a", "real/b", "holiday/beach"):
        create_symlink(f"{name}.mp4", clip)
    create_symlink("recording.ts", clip)
    for name in ("joined", "matches", "objects", "esc10", "news"):
        Path(name).mkdir()
    shutil.copy(clip, "matches/match.mp4")
    for name in ("lecture", "short_talk", "slides"):
        Path(f"{name}.srt").write_text("1\n00:00:01,000 --> 00:00:04,000\nVaccines train the body.\n")
    Path("esc10/3-a.wav").write_bytes(to_wav(generate_tone(440, 5)))


def write_benchmark_inputs():
    """Write the labels of the media files, and two short slides."""
    label = {"query": "a cat", "start": 0, "end": 5}
    write_json_lines(Path("short_talk.jsonl"), [label])
    write_json_lines(Path("real/spans.jsonl"), [label | {"video": f"{name}.mp4", "set": name} for name in "ab"])
    news_labels = [label | {"video": f"../real/{name}.mp4", "set": "description"} for name in "ab"]
    write_json_lines(Path("news/spans.jsonl"), news_labels)
    curve = {"pred_saliency_scores": [0, 1, 1, 0], "relevant_windows": [[2, 6]], "pred_relevant_windows": [[0, 6, 1]]}
    write_json_lines(Path("infer_val.jsonl"), [curve | {"vid": f"{name}_0_8"} for name in "abc"])
    write_json_lines(Path("esc10/labels.jsonl"), [{"audio": "3-a.wav", "label": "a tone"}])
    slides = json.loads((DATA_DIRECTORY / "biology_slides.json").read_bytes())[2:4]
    write_json(Path("two_slides.json"), [slide | {"seconds": min(slide["seconds"], 7)} for slide in slides])


def write_manifests(clips):
    """Write manifests of six clips, which are named so that the haystack questions apply to them."""
    questions = read_json_lines(DATA_DIRECTORY / "haystack_questions.jsonl")
    clip_names = [row["clip"] for row in questions[:6]]
    rows = []
    for name, clip in zip(clip_names, clips, strict=False):
        video = f"videos/{name}.mp4"
        create_symlink(video, clip)
        rows.append({"video": video, "query": name, "captions": [name], "source": name, "split": "test"})
    for name in ("clips", "train", "test", "some"):
        write_json_lines(Path(f"{name}.jsonl"), rows)
    lines = [f"{row['video']},{row['query']}" for row in rows]
    Path("questions.csv").write_text("video,text\n" + "".join(f"{line}\n" for line in lines))
    Path("clips.csv").write_text("video,text,start,end\n" + "".join(f"{line},0,10\n" for line in lines))
    Path("answers.csv").write_text("video,question,answer\n" + "".join(f"{row['video']},what?,this\n" for row in rows))


def write_official_datasets(video_directory):
    write_msrvtt(Path("data/msrvtt"), {"a": "train", "b": "test", "c": "test"})
    write_cmd(Path("data/cmd"), {"tt1": ("test", ["a", "b"])})
    for split in ("train", "test"):
        write_json(
            Path(f"data/music_avqa_v2/{split}_balance.json"),
            [build_avqa_question("a", "yes"), build_avqa_question("b", "no")],
        )
    for name in ("msrvtt", "cmd", "music_avqa_v2"):
        create_symlink(f"data/{name}/videos", video_directory)


def install_real_transcriber():
    """Replace the tiny Whisper with the real one, whose tokenizer normalises texts for the word error rate."""
    name = AUXILIARY_MODEL_NAMES["transcriber"]
    Path(name).unlink()
    create_symlink(name, snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"]))


@pytest.fixture
def sample_directory(tmp_path, monkeypatch, encoder, host, manifest, auxiliary_model_paths):
    """The working directory, with every file that the samples name. A directory with a model's name replaces it."""
    monkeypatch.chdir(tmp_path)
    create_symlink("src", ROOT / "src")
    copy_scripts()
    copy_package(tmp_path / "packages", encoder("siglip"))
    model_directories = {
        DEFAULT_ENCODER: encoder("siglip"),
        "runs/dino": encoder("siglip"),
        "microsoft/xclip-base-patch32": encoder("xclip"),
        "openai/whisper-tiny": encoder("whisper"),
        DEFAULT_HOST: host,
        DEFAULT_HOST.replace("500M", "256M"): host,
    }
    model_directories |= {AUXILIARY_MODEL_NAMES[role]: path for role, path in auxiliary_model_paths.items()}
    for name, directory in model_directories.items():
        create_symlink(name, directory)

    clips = sorted(manifest.parent.glob("*.mp4"))
    write_media_files(clips[0])
    write_benchmark_inputs()
    write_manifests(clips)
    write_official_datasets(manifest.parent)
    overrides = [f"model={DEFAULT_ENCODER}", "arms.paper=null", "arms.uniform=null"]
    assert main(["evaluate", "configs/evaluation/table1_music_avqa.yaml", *overrides]) == 0
    return tmp_path


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("ffmpeg") and shutil.which("espeak-ng")), reason="needs FFmpeg and espeak-ng")
@pytest.mark.parametrize(
    "pages",
    [
        pytest.param(MANUAL_PAGES, id="manual"),
        pytest.param([BENCHMARKS_PAGE], id="figures", marks=pytest.mark.real_weights),
    ],
)
def test_code_samples_with_small_inputs_all_succeed(sample_directory, fork, pages):
    if BENCHMARKS_PAGE in pages:
        install_real_transcriber()
    with MockHub() as hub, run_mock_upstream() as upstream:
        upstream.resume_stream.set()
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hub.repos["YOUR_ORG/clips"] = {"match.mp4": Path("match.mp4").read_bytes()}
        last_line = fork(
            Path(__file__).with_name("run_samples.py"),
            json.dumps([str(page) for page in pages]),
            MODEL_ADDRESS=upstream.address,
            PYTHONPATH=str(sample_directory / "packages"),
            HF_ENDPOINT=hub.address,
            HF_HOME=str(sample_directory / "hub"),
            HF_TOKEN="mock-token",
            HF_HUB_OFFLINE="0",
            HF_HUB_DISABLE_XET="1",
            GRADIO_TEMP_DIR=str(sample_directory / "uploads"),
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        )
        hub.shutdown()
    fence_count = sum(page.read_text("utf-8").count("```") for page in pages)
    assert int(last_line) == fence_count // 2


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_in_page_resolve_to_file_and_heading(page):
    for target, anchor in RELATIVE_LINK.findall(page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in list_anchors(path)
