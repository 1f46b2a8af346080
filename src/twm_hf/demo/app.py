"""Configures and starts the demo's server."""

import atexit
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.route_utils import delete_files_created_by_app
from starlette.middleware import Middleware

from .._utils.signals import exit_on_signals
from ..pipelines import QuestionAnsweringPipeline
from .answering import answer_question
from .downloads import build_download_route
from .page import build_page
from .sessions import SessionManager
from .uploads_only import UploadsOnlyMiddleware

# How long uploads and downloadable results are kept.
_EXPIRY_SECONDS = 3600


def launch(pipeline: QuestionAnsweringPipeline, *, max_upload_megabytes: int = 2000, **options: Any) -> gr.Blocks:
    """Serve the demo, by default only on loopback.

    Args:
        pipeline: A `twm-question-answering` pipeline, which provides the working memory and the host.
        max_upload_megabytes: The maximum size of an uploaded video.
        **options: Keyword arguments for `gradio.Blocks.launch`, which override the demo's settings.

    Returns:
        The Gradio application. In a script, the call blocks until the server stops, unless `prevent_thread_lock=True`.
    """
    sessions = SessionManager(partial(answer_question, pipeline.memory, pipeline.host), _EXPIRY_SECONDS)
    app = build_page(sessions, pipeline.host.frame_count, _EXPIRY_SECONDS)
    _delete_uploads_on_exit(app)
    theme = gr.themes.Default(neutral_hue="slate", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    theme.set(body_text_color_subdued="*neutral_500", body_text_color_subdued_dark="*neutral_400")
    settings: dict[str, Any] = {
        "server_name": "127.0.0.1",
        "share": False,
        "max_file_size": f"{max_upload_megabytes}mb",
        "app_kwargs": {
            "middleware": [Middleware(UploadsOnlyMiddleware)],
            "routes": [build_download_route(pipeline.memory, sessions)],
        },
        "theme": theme,
        "css_paths": Path(__file__).with_name("style.css"),
        "footer_links": [],
        "ssr_mode": False,
        "run_history": False,
        "enable_monitoring": False,
        "mcp_server": False,
    }
    app.launch(**(settings | options))
    return app


def _delete_uploads_on_exit(app: gr.Blocks) -> None:
    """Delete the uploads of `app` when the process exits, also after a signal.

    Gradio deletes them only on a graceful shutdown of its server, which a signal or an open page prevents.
    """
    atexit.register(delete_files_created_by_app, app, None)
    exit_on_signals()
