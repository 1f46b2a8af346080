"""The layout of the page, and its event handlers."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.concurrency import run_in_threadpool

from .. import SAMPLE_VIDEO
from ..media import MediaError, Source
from .errors import describe_error
from .job import QuestionJob
from .sessions import SessionManager
from .view import render_player_html, render_status_html

# Gradio's description of an uploaded file, which has its "path". None if there is no file.
_Upload = dict[str, Any] | None

_LECTURE_VIDEO = SAMPLE_VIDEO.with_name("lecture.mp4")
_EXAMPLE_VIDEOS = {
    "What colour are the cat's eyes?": SAMPLE_VIDEO,
    "What drink is in the cup?": SAMPLE_VIDEO,
    "How much honey was harvested?": _LECTURE_VIDEO,
    "What does she say about the market?": _LECTURE_VIDEO,
}
_DEFAULT_FRAMES = 4
_MAX_FRAMES = 16
_MAX_QUEUED_EVENTS = 32
_CLEANUPS_PER_EXPIRY = 6
_REFRESH_SECONDS = 0.25
_HEADER = """# Temporal Working Memory
Ask about a video, and get the moments where it is seen, written, said or heard."""


def build_page(sessions: SessionManager, frame_count: int | None, expiry_seconds: int) -> gr.Blocks:
    """Lay out the page, and connect its controls to their handlers.

    Args:
        sessions: Runs the jobs that the page starts.
        frame_count: The host's number of frames if it takes a fixed number, and otherwise None.
        expiry_seconds: The age at which an upload is deleted.

    Returns:
        The Gradio application, not yet launched.
    """
    max_frames = frame_count or _MAX_FRAMES
    cleanup_schedule = (expiry_seconds // _CLEANUPS_PER_EXPIRY, expiry_seconds)
    with gr.Blocks(title="Temporal Working Memory", analytics_enabled=False, delete_cache=cleanup_schedule) as app:
        gr.Markdown(_HEADER, elem_id="header")
        question = gr.Textbox(label="Question", placeholder="Leave it empty for an overview", render=False)
        with gr.Row():
            with gr.Column(scale=2):
                # Not `gr.Video`, which accepts only the browser's formats, and runs FFmpeg on its input.
                video = gr.File(label="Video", elem_id="upload")
                player = _create_html_component("player", _read_script("player"))
                example_rows = [[str(path), text] for text, path in _EXAMPLE_VIDEOS.items()]
                examples = gr.Examples(
                    example_rows, [video, question], example_labels=list(_EXAMPLE_VIDEOS), cache_examples=False
                )
                frame_slider = gr.Slider(
                    minimum=1,
                    maximum=max(max_frames, 2),
                    value=min(_DEFAULT_FRAMES, max_frames),
                    step=1,
                    label="Frames to keep",
                )
            with gr.Column(scale=3, elem_id="output"):
                question.render()
                with gr.Row():
                    find_button = gr.Button("Find", variant="primary", scale=3, min_width=100)
                    stop_button = gr.Button("Stop", scale=1, min_width=100)
                status = _create_html_component("status")
                results = _create_html_component("results", _read_script("results"))

        # This is registered first, since the listeners of one event run in sequence.
        gr.on([find_button.click, question.submit, examples.dataset.click], None, js=_read_script("show_output"))
        handlers = _EventHandlers(sessions, max_frames)
        # Gradio checks paths either way, but its preprocessing leaves an empty file behind on every call.
        common_options: dict[str, Any] = {"preprocess": False, "show_progress": "hidden", "concurrency_limit": None}
        find_options: dict[str, Any] = common_options | {
            "inputs": [video, question, frame_slider],
            "outputs": [status, results],
            "trigger_mode": "multiple",
        }
        gr.on([find_button.click, question.submit], handlers.find, **find_options)
        examples.load_input_event.then(handlers.find, api_visibility="private", **find_options)
        unqueued_options: dict[str, Any] = common_options | {"queue": False, "api_visibility": "private"}
        stop_button.click(handlers.stop_job, **unqueued_options)
        app.unload(handlers.stop_job)
        video.change(handlers.load_video, video, [player, status, results], **unqueued_options)
    return app.queue(max_size=_MAX_QUEUED_EVENTS)


def _create_html_component(element_id: str, script: str | None = None) -> gr.HTML:
    return gr.HTML(elem_id=element_id, js_on_load=script, apply_default_css=False)


def _read_script(name: str) -> str:
    return Path(__file__).with_name(f"{name}.js").read_text(encoding="utf-8")


class _EventHandlers:
    """The server's side of the page's controls. The name and parameters of `find` define the API endpoint /find."""

    def __init__(self, sessions: SessionManager, max_frames: int) -> None:
        self._sessions = sessions
        self._max_frames = max_frames

    async def find(self, video: _Upload, question: str, count: int, request: gr.Request) -> AsyncIterator[Any]:
        """Answer `question` from `count` frames of `video`, and yield the status and results as HTML until done.

        The session's previous question is stopped.
        """
        if not video:
            yield render_status_html("Upload a video, or pick an example."), ""
            return
        num_frames = min(int(count), self._max_frames)
        job = QuestionJob(Path(video["path"]), str(question or ""), num_frames)
        task = self._sessions.start_job(request.session_hash, job)
        previous_outputs = None
        try:
            # Gradio detects a disconnected client only when something is yielded.
            while not job.is_finished:
                outputs = (render_status_html(job.status, job.progress_fraction), job.results_html)
                yield gr.skip() if outputs == previous_outputs else outputs
                previous_outputs = outputs
                await asyncio.wait([task], timeout=_REFRESH_SECONDS)
            is_replaced = self._sessions.get_job(request.session_hash) not in (job, None)
            yield gr.skip() if is_replaced else (render_status_html(job.status), job.results_html)
        finally:
            job.finish()

    async def stop_job(self, request: gr.Request) -> None:
        """Stop the session's job, and keep its results so far."""
        job = self._sessions.get_job(request.session_hash)
        if job:
            job.finish("Stopped.")

    async def load_video(self, video: _Upload, request: gr.Request) -> tuple[Any, ...]:
        """Return the player, status and results for `video`. The results are cleared if they are another video's."""
        path = Path(video["path"]) if video else None
        player_html, error_message = await run_in_threadpool(_try_render_player, path) if path else ("", "")
        job = self._sessions.get_job(request.session_hash)
        if job and job.video == path:
            return player_html, gr.skip(), gr.skip()
        self._sessions.discard_job(request.session_hash)
        return player_html, render_status_html(error_message), ""


def _try_render_player(video: Path) -> tuple[str, str]:
    """Return the player's HTML and an error message, one of which is empty.

    `video` is opened first, since a playlist must not reach the browser, which would fetch its entries.
    """
    try:
        with Source(video).open():
            return render_player_html(video), ""
    except MediaError as error:
        return "", describe_error(error, video)
