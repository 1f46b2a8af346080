"""One server and one browser for all tests of the page."""

import queue
import shutil
import sys
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from twm_hf.demo import launch
from twm_hf.pipelines import QuestionAnsweringPipeline

from ..evidence.stubs import get_speech_model_options
from ..stubs import create_stubbed_memory

TIMEOUT_SECONDS = 90
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture(scope="package")
def pipeline(encoder, auxiliary_model_paths, host, tmp_path_factory):
    """A pipeline with tiny models, in which the query "scene 7" matches `render_scene(7)`."""
    models = get_speech_model_options(encoder) | {"sound_encoder": auxiliary_model_paths["sound_encoder"]}
    memory = create_stubbed_memory(encoder("siglip"), cache_dir=tmp_path_factory.mktemp("demo"), **models)
    memory.encoders.transcriber.transcribe = lambda *_: []  # The tiny Whisper cannot time its words.
    # A number in a query triggers OCR.
    memory.encoders.ocr_engine.read = lambda frames: ([] for _ in frames)
    pipeline = QuestionAnsweringPipeline(memory, host=host)
    pipeline.host.model.generation_config.exponential_decay_length_penalty = (3, 10.0)  # For short answers.
    return pipeline


@pytest.fixture(scope="package")
def upload_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="package")
def app(pipeline, upload_directory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("GRADIO_TEMP_DIR", str(upload_directory))
        monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
        app = launch(pipeline, max_upload_megabytes=1, prevent_thread_lock=True)
        yield app
        app.close()


@pytest.fixture(scope="package")
def browser():
    """A browser context, whose pages share a cache and cannot resolve any host name."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        arguments = [
            "--disable-gpu",
            "--disable-software-rasterizer",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        context = playwright.chromium.launch(executable_path=chromium, args=arguments).new_context()
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield context


@pytest.fixture(scope="package")
def external_requests(app, browser):
    """The URLs that pages have requested from any other server."""
    urls = []

    def record_request(request):
        if not request.url.startswith((app.local_url, "data:")):
            urls.append(request.url)

    browser.on("request", record_request)
    return urls


@pytest.fixture(scope="package")
def shared_page(app, browser, external_requests):
    """Loading the page takes longer than most tests, so they share this one."""
    page = browser.new_page()
    page.goto(app.local_url)
    return page


@pytest.fixture
def page(shared_page, external_requests):
    """The page, with no video and no results."""
    yield shared_page
    clear_upload(shared_page)
    shared_page.set_viewport_size({"width": 1280, "height": 720})
    assert external_requests == []


@pytest.fixture
def other_page(app, browser):
    with browser.new_page() as page:
        page.goto(app.local_url)
        yield page


def clear_upload(page):
    clear_button = page.locator("#upload").get_by_role("button", name="Clear")
    if clear_button.count():
        clear_button.click()
        expect(page.locator("#player video, #output .twm-card")).to_have_count(0)


class CallBlocker:
    """Wraps a function, so that its calls are counted and block until `release`."""

    def __init__(self, function):
        self.call_count = 0
        self._function = function
        self._called = threading.Event()
        self._released = threading.Event()

    def __call__(self, *args, **options):
        self.call_count += 1
        self._called.set()
        assert self._released.wait(TIMEOUT_SECONDS)
        return self._function(*args, **options)

    def wait_for_call(self):
        assert self._called.wait(TIMEOUT_SECONDS)

    def release(self):
        self._released.set()


@pytest.fixture
def blocker_factory(monkeypatch):
    """A function that wraps a method in a `CallBlocker`, and returns that."""
    blockers = []

    def block_method(owner, name):
        blocker = CallBlocker(getattr(owner, name))
        blockers.append(blocker)
        monkeypatch.setattr(owner, name, blocker)
        return blocker

    yield block_method
    for blocker in blockers:
        blocker.release()


class CallSpy:
    """Wraps a function, and records how each call ends."""

    def __init__(self, function):
        self._function = function
        self._exceptions = queue.Queue()

    def __call__(self, *args, **options):
        try:
            return self._function(*args, **options)
        finally:
            self._exceptions.put(sys.exception())

    def wait_for_exit(self):
        """Wait for the next call to end, and return its exception or None."""
        return self._exceptions.get(timeout=TIMEOUT_SECONDS)


@pytest.fixture
def spy_factory(monkeypatch):
    """A function that wraps a method in a `CallSpy`, and returns that."""

    def watch_method(owner, name):
        spy = CallSpy(getattr(owner, name))
        monkeypatch.setattr(owner, name, spy)
        return spy

    return watch_method
