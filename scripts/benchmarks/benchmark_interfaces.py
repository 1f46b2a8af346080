"""Time each feature through each interface that offers it, on videos or on directories of clips.

"First" is the first call from Python, with the models loaded. "Model" and "Decode" are the parts of it that are spent
inside models and decoders, and can overlap. The features share one cache, so only the first feature scans the video.
The other columns repeat the call with a warm cache, except for streams, which have no cache. "Command" includes
starting Python and loading the models.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from functools import cached_property, partial, wraps
from itertools import count
from pathlib import Path
from pkgutil import resolve_name
from statistics import median
from typing import Any
from unittest.mock import patch

from gradio_client import Client, handle_file
from json_lines import write_json_lines
from reporting import measure_seconds

from twm_hf import Host, StreamingMemory, VideoIndex, WorkingMemory, export
from twm_hf.demo import launch
from twm_hf.evaluation.experiment import Experiment
from twm_hf.evaluation.report import format_markdown_table
from twm_hf.evaluation.run import evaluate_experiment
from twm_hf.pipelines import CaptioningPipeline, FrameSelectionPipeline, QuestionAnsweringPipeline
from twm_hf.storage.file_discovery import list_video_files
from twm_hf.training.config import TrainingConfig
from twm_hf.training.config_loader import load_config
from twm_hf.training.run import train_stage

# The calls that run one feature, by table column.
Calls = dict[str, Callable[[], object]]

_QUERY = "What is the person holding?"
_NUM_FRAMES = 4
_VIDEO_FEATURES = ("select", "find", "audio", "speech", "ask", "caption", "export", "stream", "index", "search")
_DIRECTORY_FEATURES = ("index", "search", "select", "export", "evaluate", "train")
_CONFIG_DIRECTORY = Path(__file__).parents[2] / "src/twm_hf/configs"
_START_UP_ROUND_COUNT = 11
# The functions whose time each column sums. One that is imported by name must be listed under the importing module.
_PROFILED_FUNCTIONS = {
    "Model": (
        "twm_hf.runtime.fast_vision.FastVision.__call__",
        "twm_hf.model.modeling_twm.TWMModel.get_query_features",
        "twm_hf.encoders.transcriber.Transcriber.transcribe_samples",
        "twm_hf.encoders.sentence_matcher.SentenceMatcher.encode_texts",
        # The host model.
        "transformers.GenerationMixin.generate",
    ),
    "Decode": (
        "twm_hf.media.decoder.decode",
        "twm_hf.media.live.decode",
        "twm_hf.media.reader.probe_media",
        "twm_hf.media.frame_converter.FrameConverter.__call__",
    ),
}
_COLUMNS = ("First", *_PROFILED_FUNCTIONS, "Python", "Pipeline", "Command", "Demo first", "Demo")


def run_command(*arguments: object, check: bool = True) -> None:
    """Run `twm` with `arguments` in a new process, and discard its standard output."""
    command = [Path(sys.executable).with_name("twm"), *map(str, arguments)]
    subprocess.run(command, check=check, stdout=subprocess.DEVNULL)


def measure_first_call(call: Callable[[], object]) -> dict[str, float]:
    """Run `call`, and return its seconds under "First", with those spent in each group of `_PROFILED_FUNCTIONS`."""
    seconds_by_column = dict.fromkeys(_PROFILED_FUNCTIONS, 0.0)

    def wrap_with_timer(column: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call_with_timer(*args: Any, **kwargs: Any) -> Any:
            start_time = time.perf_counter()
            result = function(*args, **kwargs)
            seconds_by_column[column] += time.perf_counter() - start_time
            return result

        return call_with_timer

    with ExitStack() as stack:
        for column, names in _PROFILED_FUNCTIONS.items():
            for name in names:
                stack.enter_context(patch(name, wrap_with_timer(column, resolve_name(name))))
        total_seconds = measure_seconds(call)
    return {"First": total_seconds, **seconds_by_column}


class FeatureCalls:
    """Builds, for one input, the call of each feature through each interface.

    Args:
        memory: The loaded search model.
        host: The loaded answering model.
        input_path: A video, or a directory of clips.
        working_directory: An empty directory for the manifest, the index and the outputs.
    """

    def __init__(self, memory: WorkingMemory, host: Host, input_path: Path, working_directory: Path) -> None:
        self._memory = memory
        self._host = host
        self._input_path = input_path
        self._index_path = working_directory / "index"
        self._output_paths = (working_directory / f"out{number}" for number in count())
        if input_path.is_dir():
            self._videos = list_video_files(input_path)
            self._video_directory = input_path
        else:
            self._videos = [input_path]
            self._video_directory = working_directory / "videos"
            self._video_directory.mkdir()
            (self._video_directory / input_path.name).symlink_to(input_path)
        self._manifest = working_directory / "clips.jsonl"
        write_json_lines(self._manifest, [{"video": str(video), "query": video.stem} for video in self._videos])

    def build_calls(self, feature: str) -> Calls:
        """Return the calls of `feature` by column. Without a call under "First", that under "Python" runs twice."""
        builders = {
            "select": partial(self._build_select_calls, "--keep=visual", keep="visual"),
            "audio": partial(self._build_select_calls, "--keep=both"),
            "speech": partial(self._build_select_calls, "--speech", speech=True),
            "find": self._build_find_calls,
            "ask": self._build_ask_calls,
            "caption": self._build_caption_calls,
            "export": self._build_export_calls,
            "stream": self._build_stream_calls,
            "index": self._build_index_calls,
            "search": self._build_search_calls,
            "evaluate": self._build_evaluate_calls,
            "train": self._build_train_calls,
        }
        return builders[feature]()

    @cached_property
    def _question_pipeline(self) -> QuestionAnsweringPipeline:
        return QuestionAnsweringPipeline(self._memory, host=self._host)

    def _build_select_calls(self, command_option: str, **options: Any) -> Calls:
        options["num_frames"] = _NUM_FRAMES
        calls = {
            "Python": lambda: [self._memory.select(video, _QUERY, **options) for video in self._videos],
            "Pipeline": partial(FrameSelectionPipeline(self._memory), self._videos, _QUERY, **options),
        }
        if not self._input_path.is_dir():
            arguments = [self._input_path, _QUERY, "-k", _NUM_FRAMES, command_option]
            calls["Command"] = partial(run_command, "select", *arguments)
        return calls

    def _build_find_calls(self) -> Calls:
        return {
            "Python": partial(self._memory.find, self._input_path, _QUERY),
            "Command": partial(run_command, "find", self._input_path, _QUERY),
        }

    def _build_ask_calls(self) -> Calls:
        video = self._input_path
        app = launch(self._question_pipeline, prevent_thread_lock=True, quiet=True)
        client = Client(app.local_url, verbose=False, analytics_enabled=False)
        query_demo = partial(client.predict, handle_file(video), _QUERY, _NUM_FRAMES, api_name="/find")
        return {
            "Python": lambda: self._host.answer([self._memory.select(video, _QUERY, _NUM_FRAMES)], [_QUERY]),
            "Pipeline": partial(self._question_pipeline, video, _QUERY, num_frames=_NUM_FRAMES),
            "Command": partial(run_command, "ask", video, _QUERY, "-k", _NUM_FRAMES),
            "Demo first": query_demo,
            "Demo": query_demo,
        }

    def _build_caption_calls(self) -> Calls:
        video = self._input_path
        return {
            "Python": lambda: self._host.answer([self._memory.select(video, None, _NUM_FRAMES)], None),
            "Pipeline": partial(CaptioningPipeline(self._memory, host=self._host), video, num_frames=_NUM_FRAMES),
            "Command": partial(run_command, "caption", video, "-k", _NUM_FRAMES),
        }

    def _build_export_calls(self) -> Calls:
        items = [{"video": video, "text": video.stem} for video in self._videos]
        arguments = [self._manifest, "-k", _NUM_FRAMES]
        return {
            "Python": lambda: export(self._memory, items, next(self._output_paths), num_frames=_NUM_FRAMES),
            "Command": lambda: run_command("export", *arguments, "--out", next(self._output_paths)),
        }

    def _build_stream_calls(self) -> Calls:
        def watch_stream() -> None:
            stream = StreamingMemory(self._memory, _QUERY)
            stream.watch(self._input_path, patience=0)
            stream.selection()

        return {
            "First": watch_stream,
            "Command": partial(run_command, "select", self._input_path, _QUERY, "--live", "--patience=0"),
        }

    def _build_index_calls(self) -> Calls:
        return {
            "Python": partial(VideoIndex(self._index_path, self._memory).add, self._video_directory),
            "Command": partial(run_command, "index", self._video_directory, "--out", self._index_path),
        }

    def _build_search_calls(self) -> Calls:
        index = VideoIndex(self._index_path, self._memory)
        index.add(self._video_directory)
        return {
            "Python": partial(index.search, _QUERY),
            "Command": partial(run_command, "search", index.path, _QUERY),
        }

    def _build_evaluate_calls(self) -> Calls:
        overrides = [f"data.manifest={self._manifest}", "select.num_frames=1"]
        overrides += ["arms.paper=null", "arms.auto=null", "arms.index=null"]
        return self._build_config_calls(
            "evaluate", evaluate_experiment, Experiment, "evaluation/clips_retrieval.yaml", overrides
        )

    def _build_train_calls(self) -> Calls:
        overrides = [f"data.train={self._manifest}", "data.frames_per_clip=1", "training.num_train_epochs=2"]
        return self._build_config_calls("train", train_stage, TrainingConfig, "msrvtt.yaml", overrides)

    def _build_config_calls(
        self, command: str, run: Callable[[Any], object], schema: type, config_name: str, overrides: list[str]
    ) -> Calls:
        """Return the calls of a feature that a config file describes. These load their model, in Python too."""
        config_path = _CONFIG_DIRECTORY / config_name

        def build_overrides() -> list[str]:
            return [*overrides, f"output_dir={next(self._output_paths)}"]

        return {
            "Python": lambda: run(load_config(schema, config_path, build_overrides())),
            "Command": lambda: run_command(command, config_path, *build_overrides()),
        }


def measure_feature(feature_calls: FeatureCalls, feature: str) -> dict[str, str]:
    """Return the formatted seconds of `feature` for each of `_COLUMNS`. A missing interface has an empty cell."""
    with redirect_stdout(sys.stderr):
        calls = feature_calls.build_calls(feature)
        first_call = calls.pop("First") if "First" in calls else calls["Python"]
        seconds = measure_first_call(first_call)
        seconds |= {column: measure_seconds(call) for column, call in calls.items()}
    return {column: f"{seconds[column]:.2f}" if column in seconds else "" for column in _COLUMNS}


def measure_start_up(video: Path) -> str:
    """Return a table of the command's fixed costs, as medians.

    The calls alternate, so that a drift in the machine's speed affects all equally. An extra first round fills the
    caches, and is not counted.
    """
    import_command = [sys.executable, "-c", "import torch, transformers"]
    calls = {
        "Import torch and transformers": partial(subprocess.run, import_command, check=True),
        "Cached query": partial(run_command, "select", video, _QUERY),
        "Help": partial(run_command, "--help"),
        "Bad argument": partial(run_command, "select", video, "-k", 0, check=False),
    }
    seconds_by_name = defaultdict(list)
    for _ in range(1 + _START_UP_ROUND_COUNT):
        for name, call in calls.items():
            seconds_by_name[name].append(measure_seconds(call))
    return format_markdown_table([{name: f"{median(seconds[1:]):.2f}" for name, seconds in seconds_by_name.items()}])


def main() -> None:
    """Print a table for each input, or the start-up table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", type=Path, help="videos, or directories of clips")
    all_features = sorted({*_VIDEO_FEATURES, *_DIRECTORY_FEATURES})
    parser.add_argument("--features", nargs="+", choices=all_features, default=all_features)
    parser.add_argument("--start-up", action="store_true", help="time only the start of commands, on the first video")
    arguments = parser.parse_args()
    if arguments.start_up:
        print(measure_start_up(arguments.inputs[0]))
        return

    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as root, patch.dict(os.environ, TWM_CACHE=f"{root}/cache"):
        memory = WorkingMemory.from_pretrained()
        host = Host.from_pretrained()
        memory.encoder.embed_query("warm up")
        for path in arguments.inputs:
            feature_calls = FeatureCalls(memory, host, path.absolute(), Path(tempfile.mkdtemp(dir=root)))
            supported_features = _DIRECTORY_FEATURES if path.is_dir() else _VIDEO_FEATURES
            rows = []
            for feature in supported_features:
                if feature in arguments.features:
                    rows.append({path.name: feature} | measure_feature(feature_calls, feature))
                    print(rows[-1], file=sys.stderr, flush=True)
            print(format_markdown_table(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
