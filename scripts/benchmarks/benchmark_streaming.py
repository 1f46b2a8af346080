"""Compare searches of a haystack as a file, as a piped stream and in an index, or track a long stream's memory use.

Two best moments count as "the same" if their IoU is at least 0.5, and as "equal" if both edges are within 0.1 s.
"""

import argparse
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import imageio_ffmpeg
import numpy as np
from labelled import read_labels
from reporting import format_interval, measure_seconds, to_percent

from twm_hf import StreamingMemory, VideoIndex, WorkingMemory

_MIN_SAME_IOU = 0.5
_MAX_EQUAL_DIFFERENCE_SECONDS = 0.1
# The pairs of sources that must agree: 0 is the file, 1 the stream and 2 the index.
_SOURCE_PAIRS = {"file and stream": [(0, 1)], "file and index": [(0, 2)], "all three": [(0, 1), (0, 2), (1, 2)]}
# The stream times at which memory use is reported, in addition to the end.
_REPORT_SECONDS = (600, 3600, 3 * 3600)


@contextmanager
def open_stream(video: Path, *, loop: bool) -> Iterator[IO[bytes]]:
    """Yield a pipe that delivers `video` as an MPEG transport stream, as fast as it is read. `loop` repeats it."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "quiet", "-stream_loop", "-1" if loop else "0"]
    command += ["-i", str(video.absolute()), "-c", "copy", "-f", "mpegts", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
        yield process.stdout
        process.kill()


def watch_video(memory: WorkingMemory, video: Path, queries: list[str]) -> StreamingMemory:
    """Stream `video` once for all `queries`, and print the speed. Each query gets 8 frames, as it would alone."""
    stream = StreamingMemory(memory, queries)
    start_time = time.perf_counter()
    with open_stream(video, loop=False) as pipe:
        stream.watch(pipe)
    stream.selection(queries[0])
    seconds = time.perf_counter() - start_time
    print(f"Stream: {stream.duration:.0f} s in {seconds:.1f} s, {stream.duration / seconds:.1f}x real time", flush=True)
    return stream


def report_agreement(best_moments: np.ndarray) -> None:
    """Print how often the sources agree on the best moment. `best_moments` is [queries, sources, (start, end)]."""
    for name, pairs in _SOURCE_PAIRS.items():
        # The shape is [queries, pairs, the two sources of a pair, (start, end)].
        moments = best_moments[:, pairs]
        starts = moments[..., 0]
        ends = moments[..., 1]
        intersections = ends.min(axis=2) - starts.max(axis=2)
        unions = ends.max(axis=2) - starts.min(axis=2)
        is_same = (intersections / unions >= _MIN_SAME_IOU).all(axis=1)
        is_equal = np.ptp(moments, axis=2).max(axis=(1, 2)) <= _MAX_EQUAL_DIFFERENCE_SECONDS
        print(f"Best moment of {name}: the same for {is_same.mean():.1%}, equal for {is_equal.mean():.1%}")


def compare_sources(memory: WorkingMemory, video: Path, index: VideoIndex, query_stride: int) -> None:
    """Print the speed, hit rates and agreement of the three sources, for every `query_stride`-th labelled query."""
    labels = read_labels(video.with_suffix(".jsonl"))[::query_stride]
    stream = watch_video(memory, video, [label.query for label in labels])
    print(f"Index: {measure_seconds(partial(index.add, video)):.1f} s", flush=True)

    opened_video = memory.open(video)
    best_moments = []
    file_hits = []
    stream_hits = []
    for label in labels:
        file_selection = memory.select(opened_video, label.query, progress=False)
        stream_selection = stream.selection(label.query)
        (index_match,) = index.search(label.query, 1, found_only=False)
        best_moments.append([result.moments[0][:2] for result in (file_selection, stream_selection, index_match)])
        file_hits.append(to_percent(label.is_hit(file_selection.seconds)))
        stream_hits.append(to_percent(label.is_hit(stream_selection.seconds)))
    print(f"{len(labels)} queries. Hits: file {np.mean(file_hits):.1f}%, stream {np.mean(stream_hits):.1f}%")
    print(f"Difference: {format_interval(np.subtract(stream_hits, file_hits), signed=True)}")
    report_agreement(np.array(best_moments))


def report_memory_use(memory: WorkingMemory, video: Path, hours: float, effort: float) -> None:
    """Stream `video` in a loop for `hours` of video time, and print the peak resident memory along the way."""
    end_seconds = 3600 * hours
    pending_times = [seconds for seconds in _REPORT_SECONDS if seconds < end_seconds] + [end_seconds]
    stream = StreamingMemory(memory, "a dog runs on a beach", effort=effort)

    def on_progress(stream_seconds: float) -> None:
        if stream_seconds < pending_times[0]:
            return
        minutes = pending_times.pop(0) / 60
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(f"After {minutes:.0f} minutes: peak resident memory {peak_megabytes:,.0f} MB", flush=True)
        if not pending_times:
            stream.stop()

    with open_stream(video, loop=True) as pipe:
        stream.watch(pipe, progress=on_progress)


def main() -> None:
    """Run the memory measurement if --hours is set, and otherwise the comparison."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--hours", type=float, help="loop the video for this long, and report memory use")
    parser.add_argument("--effort", type=float, default=1, help="for --hours")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use only every Nth query")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        memory = WorkingMemory.from_pretrained(cache_dir=Path(directory, "cache"))
        if arguments.hours:
            report_memory_use(memory, arguments.video, arguments.hours, arguments.effort)
        else:
            compare_sources(memory, arguments.video, VideoIndex(Path(directory, "index"), memory), arguments.every)


if __name__ == "__main__":
    main()
