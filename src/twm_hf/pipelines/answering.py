"""The question answering and captioning pipelines, which pass each selection to a host."""

from collections.abc import Sequence
from typing import Any

from ..hosts.answers import DEFAULT_MAX_NEW_TOKENS, Answer
from ..hosts.host import DEFAULT_HOST, Host
from ..hosts.loading import load_host
from ..hosts.remote import RemoteHost
from ..media.reader import is_single_video
from ..model.hub import select_access_options
from ..runtime.loading import PLACEMENT_OPTIONS
from ..selection import Selection
from .frame_selection import SELECT_OPTIONS, FrameSelectionPipeline, Item


class _HostPipeline(FrameSelectionPipeline):
    """The base class of the pipelines that pass selections to a host, `batch_size` at a time.

    Args:
        *args: See `FrameSelectionPipeline`.
        host: A Hub name, a directory, a server's URL, or a `Host` or `RemoteHost`.
        **kwargs: See `FrameSelectionPipeline`.
    """

    def __init__(self, *args: Any, host: str | Host | RemoteHost = DEFAULT_HOST, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not isinstance(host, Host | RemoteHost):
            placement = {key: self._loading_options[key] for key in PLACEMENT_OPTIONS if key in self._loading_options}
            options = self.memory.hub_options | select_access_options(self._loading_options) | placement
            host = load_host(host, {"device": self.device, "dtype": kwargs.get("dtype"), **options})
        self.host = host

    def __call__(self, inputs: Any, text: str | None = None, /, *, batch_size: int | None = None, **kwargs: Any) -> Any:
        """Process one video or many, as `FrameSelectionPipeline` does.

        If an item of a list fails, the attribute `partial_results` of the exception has the earlier results.
        """
        if isinstance(self.host, RemoteHost):
            batch_size = 1  # Requests are sequential, and a failure would discard the other answers of its batch.
        if is_single_video(inputs) or not isinstance(inputs, list | tuple):
            return super().__call__(inputs, text, batch_size=batch_size, **kwargs)
        pending_results = super().__call__(iter(inputs), text, batch_size=batch_size, **kwargs)
        results: list[Item] = []
        try:
            for result in pending_results:
                results.append(result)
        except BaseException as error:
            error.partial_results = results  # type: ignore[attr-defined]
            if results:
                error.add_note(f"`partial_results` of this exception has the first {len(results)} results.")
            raise
        return results

    def _select_frames(self, item: Item, query: str | None, **overrides: Any) -> Selection:
        """Select from the video of `item`. Its options take precedence over `query`, and `overrides` over both."""
        options = {name: value for name, value in item.items() if name in SELECT_OPTIONS and value is not None}
        defaults: Item = {"query": query, "num_frames": self.host.frame_count}
        return self.memory.select(item["video"], **defaults | options | overrides)

    def _generate_answers(
        self, items: Sequence[Item], batch: list[Selection], questions: list[str] | None
    ) -> list[Answer]:
        """Return the host's answer for each selection in `batch`, or without `questions`, its caption.

        The host is called once for each distinct `max_new_tokens`, so that no item's limit changes another's answer.
        """
        limits = [item.get("max_new_tokens", DEFAULT_MAX_NEW_TOKENS) for item in items]
        answers: dict[int, Answer] = {}
        for limit in dict.fromkeys(limits):
            indices = [index for index in range(len(items)) if limits[index] == limit]
            selections = [batch[index] for index in indices]
            prompts = [questions[index] for index in indices] if questions else None
            answers.update(zip(indices, self.host.answer(selections, prompts, max_new_tokens=limit), strict=True))
        return [answers[index] for index in range(len(items))]

    def _build_results(self, key: str, answers: list[Answer], batch: list[Selection]) -> list[Item]:
        """Return a result dict for each answer, with its text under `key`."""
        return [
            {
                key: str(answer),
                "truncated": isinstance(answer, Answer) and answer.truncated,
                "selection": selection,
                "heard": self.host.can_hear and bool(selection.audio),
                "seconds": selection.seconds,
                "found": selection.found,
                "confidence": selection.confidence,
                "skipped_evidence": selection.skipped_evidence,
                "warnings": selection.warnings,
            }
            for answer, selection in zip(answers, batch, strict=True)
        ]


class QuestionAnsweringPipeline(_HostPipeline):
    """The task "twm-question-answering". Frames are selected by the question, or by `query` if that is given.

    The argument `host` is a Hub name, a directory, a server's URL, or a `Host` or `RemoteHost`. Each result is a dict
    with "answer", "selection" and diagnostics. See `FrameSelectionPipeline` for the other arguments and the inputs.

    Example:
        >>> ask = pipeline("twm-question-answering")
        >>> ask("match.mp4", question="What colour does the goalkeeper wear?")["answer"]
    """

    _option_names = SELECT_OPTIONS | {"question", "max_new_tokens"}
    _text_option_name = "question"

    def _get_text_options(self, row: Item, options: Item) -> Item:
        """Return the text of `row` as its question, or as its query if `options` has a question for all rows."""
        text = row.get("text", row.get("query"))
        if "question" in row or text is None:
            return {}
        return {"query" if options.get("question") else "question": text}

    def _select_for_item(self, item: Item) -> Selection:
        if not item.get("question"):
            raise ValueError(f"Each video needs a `question`, got {item.get('question')!r}.")
        return self._select_frames(item, item["question"]).surest()

    def _forward(self, items: Sequence[Item]) -> list[Item]:
        batch = [item["selection"] for item in items]
        questions = [item["question"] for item in items]
        answers = self._generate_answers(items, batch, questions)
        return self._build_results("answer", answers, batch)


class CaptioningPipeline(_HostPipeline):
    """The task "twm-captioning". It takes no query, so a reference caption cannot influence the selection.

    With `refine=True`, it selects again with the host's first caption as the query, and captions those frames. The
    arguments and results are those of `QuestionAnsweringPipeline`, with the key "caption" instead of "answer".
    """

    _option_names = (SELECT_OPTIONS - {"query", "speech", "evidence"}) | {"refine", "max_new_tokens"}

    def _get_text_options(self, row: Item, options: Item) -> Item:
        """Return no options, because the text of a row is the reference caption."""
        return {}

    def _list_required_evidence(self) -> list[str]:
        """Return the names of the required evidence kinds. Optional subtitles could contain the reference caption."""
        return [kind.name for kind in self.memory.plan_evidence().required]

    def _select_for_item(self, item: Item) -> Selection:
        return self._select_frames(item, None, evidence=self._list_required_evidence())

    def _forward(self, items: Sequence[Item]) -> list[Item]:
        batch = [item["selection"] for item in items]
        captions = self._generate_answers(items, batch, None)
        for index, item in enumerate(items):
            if item.get("refine"):
                draft = str(captions[index])
                with self._get_video_lock(item):
                    batch[index] = self._select_frames(item, draft, evidence=self._list_required_evidence())
                (captions[index],) = self._generate_answers([item], [batch[index]], None)
        return self._build_results("caption", captions, batch)
