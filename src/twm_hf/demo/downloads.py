"""The route that serves a job's frames, clips and times. Each file is written on request and deleted once sent."""

import asyncio
import csv
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from ..indexing.indexed_video import IndexedVideo
from ..media.writing import write_clip
from ..search.working_memory import WorkingMemory
from ..selection import Selection
from ..types import Moment
from .errors import describe_error
from .job import QuestionJob
from .sessions import SessionManager

# Writes one downloadable file, from a video to an output path.
_FileWriter = Callable[[IndexedVideo, Path], None]

_MAX_CONCURRENT_WRITES = 2


def build_download_route(memory: WorkingMemory, sessions: SessionManager) -> Route:
    """Build the route /download/{token}/{name}, which serves a job's files to any client that has its token.

    Args:
        memory: Opens the job's video again.
        sessions: Stores the jobs.

    Returns:
        The route. It responds with 404 for an unknown token or name, and with 410 if the file cannot be written.
    """
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_WRITES)

    def write_file(writer: _FileWriter, video_path: Path, output_path: Path) -> None:
        with video_path.open("rb") as file:
            writer(memory.open(file, disk_cache=False), output_path)

    async def handle_download(request: Request) -> Response:
        name = request.path_params["name"]
        job = sessions.find_job_by_token(request.path_params["token"])
        writers = _build_writers(job) if job else {}
        if job is None or name not in writers:
            return PlainTextResponse("There is no such result, or it has expired. Ask again.", 404)
        output_directory = TemporaryDirectory(prefix="twm_download_")
        output_path = Path(output_directory.name, name)
        try:
            async with semaphore:
                await run_in_threadpool(write_file, writers[name], job.video, output_path)
        except Exception as error:
            output_directory.cleanup()
            return PlainTextResponse(describe_error(error, job.video), 410)
        return FileResponse(
            output_path,
            headers={"Cache-Control": "no-store"},
            filename=f"{job.video.stem}_{name}",
            background=BackgroundTask(output_directory.cleanup),
        )

    return Route("/download/{token}/{name}", handle_download)


def _build_writers(job: QuestionJob) -> dict[str, _FileWriter]:
    """Return the writer of each file that `job` offers, by file name. There is none until its search has ended."""
    if job.selection is None:
        return {}
    writers: dict[str, _FileWriter] = {
        "frames.zip": partial(_write_frames_zip, job.selection),
        "times.csv": partial(_write_times_csv, job.moments),
    }
    for rank, moment in enumerate(job.moments, 1):
        writers[f"clip_{rank}.mp4"] = partial(_write_moment_clip, moment)
    return writers


def _write_moment_clip(moment: Moment, video: IndexedVideo, output_path: Path) -> None:
    write_clip(video.required_video, video.audio, moment.start, moment.end, output_path)


def _write_frames_zip(selection: Selection, video: IndexedVideo, output_path: Path) -> None:
    """Read the frames of `selection` from `video` again, and archive what `Selection.save` writes."""
    frames = np.stack([frame.pixels for frame in video.read_frames_at(np.array(selection.seconds))])
    directory = output_path.with_suffix("")
    replace(selection, frames=frames).save(directory)
    shutil.make_archive(str(directory), "zip", directory)


def _write_times_csv(moments: list[Moment], _: IndexedVideo, output_path: Path) -> None:
    with output_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["start", "end", "score", "evidence"])
        for moment in moments:
            numbers = [round(number, 3) for number in (moment.start, moment.end, moment.score)]
            writer.writerow([*numbers, " ".join(moment.evidence)])
