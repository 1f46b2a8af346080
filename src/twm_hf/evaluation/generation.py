"""Evaluation of captioning and question answering.

The *host* is the generative model that receives the selected frames. An *arm* is one variant of the experiment, such as
uniform sampling. `memory` is the `WorkingMemory` that selects the frames.
"""

import time
from dataclasses import replace
from functools import cached_property
from typing import override

from ..hosts.answers import Answer
from ..hosts.conversations import format_multiple_choice_prompt
from ..hosts.host import Host
from ..model.digests import hash_weights
from ..selection import Selection
from ..types import OCR_KIND, SPEECH_KIND
from .experiment import Arm
from .items import Item, Outcome
from .task import EvaluationTask, merge_diagnostics


class GenerationTask(EvaluationTask):
    """Passes each selection to a generative host, which writes a caption or an answer.

    As in `twm ask`, the choices of a question are part of both the search query and the host's prompt.
    """

    @cached_property
    def host(self) -> Host:
        """The generative model, loaded on first use onto the device of `memory`."""
        return Host.from_pretrained(self.experiment.host, device=self.memory.model.device)

    @override
    def get_arm_cache_key(self, arm: Arm) -> object:
        return arm, self._host_key, self.experiment.max_new_tokens

    @override
    def prepare_host_selection(self, arm: Arm, item: Item, selection: Selection) -> Selection:
        """Return what the host receives of `selection`, so that arms differ only in what they name.

        With `arm.surest`, only the most confident frames are kept. With `arm.notes`, the host also gets this arm's own
        text evidence: transcript lines (`lines`), on-screen text (`written`), and a note if nothing was `found`.
        Otherwise that is removed, and every arm gets the same lines from `_search_shared_text`, with its warnings.
        """
        if arm.surest:
            selection = selection.surest()
        if arm.notes:
            return selection
        selection = replace(selection, lines=[], written=[], found=None)
        shared_selection = self._search_shared_text(item)
        if shared_selection is None:
            return selection
        selection = merge_diagnostics(selection, shared_selection)
        return replace(selection, lines=shared_selection.lines, written=shared_selection.written)

    @override
    def process_batch(self, arm: Arm, batch: list[Item]) -> list[Outcome]:
        """Select frames for each item of `batch`, and generate all predictions in one call to the host.

        Returns:
            One outcome for each item. That of an unreadable video has the cause under "missing", and no prediction.
        """
        outcomes = []
        readable_items = []
        selections = []
        for item in batch:
            query_item = replace(item, text=format_prompt(item)) if item.choices else item
            selection, outcome = self.select_for_item(arm, query_item)
            outcomes.append(outcome)
            if "missing" not in outcome:
                readable_items.append(item)
            if selection is not None:
                selections.append(selection)
        if not readable_items:
            return outcomes

        start_time = time.perf_counter()
        answers = self._generate_answers(readable_items, selections)
        seconds_per_item = (time.perf_counter() - start_time) / len(readable_items)
        readable_outcomes = [outcome for outcome in outcomes if "missing" not in outcome]
        for outcome, answer in zip(readable_outcomes, answers, strict=True):
            outcome["prediction"] = str(answer)
            outcome["truncated"] = answer.truncated
            outcome["host_seconds"] = seconds_per_item
        return outcomes

    @cached_property
    def _host_key(self) -> object:
        """The part of each cache key that identifies the host."""
        weights_digest = hash_weights(self.host.model.state_dict().values())
        processor = self.host.processor
        return self.experiment.host, weights_digest, processor.to_json_string(), processor.chat_template

    def _search_shared_text(self, item: Item) -> Selection | None:
        """Search the transcript and the on-screen text for `item`, independently of any arm.

        Returns:
            A selection of which only the text lines are used. None if the experiment's `select` section asks for
            neither kind of text.
        """
        config = self.experiment.select
        kinds = {SPEECH_KIND, OCR_KIND} & set(config.evidence_names)
        if config.speech:
            kinds.add(SPEECH_KIND)
        if not kinds:
            return None
        return self.memory.select(
            item.video,
            item.text,
            config.num_frames,
            start=item.start,
            end=item.end,
            evidence=sorted(kinds),
            keep="visual",  # Skips the selection of audio, which is not used.
            progress=False,
        )

    def _generate_answers(self, items: list[Item], selections: list[Selection]) -> list[Answer]:
        """Return the host's text for each item. `selections` is empty for an arm that uses no video."""
        max_new_tokens = self.experiment.max_new_tokens
        if self.experiment.task == "captioning":
            return self.host.answer(selections, None, max_new_tokens=max_new_tokens)
        prompts = [format_prompt(item) for item in items]
        if not selections:
            return self.host.answer_without_video(prompts, max_new_tokens=max_new_tokens)
        return self.host.answer(selections, prompts, max_new_tokens=max_new_tokens)


def format_prompt(item: Item) -> str:
    """Return the question of `item` followed by its choices, or by an instruction to answer briefly."""
    if not item.choices:
        return f"{item.text}\nAnswer with a single word or phrase."
    return format_multiple_choice_prompt(str(item.text), item.choices)
