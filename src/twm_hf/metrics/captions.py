"""Caption metrics as COCO computes them: CIDEr-D (Vedantam et al., 2015), ROUGE-L and SPICE (Anderson et al., 2016)."""

import math
import re
import shutil
import subprocess
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from .._utils.optional_dependencies import require_extra

Words = list[str]
NGram = tuple[str, ...]

_NGRAM_ORDERS = (1, 2, 3, 4)
_CIDER_LENGTH_SIGMA = 6
_CIDER_SCALE = 10
_ROUGE_BETA = 1.2
_CLITIC = r"(?:n't|'(?:s|re|ve|ll|d|m))\b"
_TOKEN = re.compile(
    rf"""{_CLITIC}
    | (?:[a-z]\.){{2,}} | (?:mrs?|ms|dr|st|rd|ave|mt|jr|sr|vs|etc|inc)\.  # abbreviations keep their point
    | \d+(?:[.,:]\d+)+
    | \bcan(?=not\b) | \b(?:gon|wan)(?=na\b)
    | \w+?(?=n't\b)
    | \w+(?:(?:[-/]|(?!{_CLITIC})')\w+)*
    | [^\w\s.,;:!?'"`\u2013\u2014\u2026\u201c\u201d\u2018-]""",
    re.VERBOSE,
)
# COCO intends to drop brackets, but compares their names in the wrong case.
_BRACKETS = dict(zip("()[]{}", ("-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"), strict=True))


def tokenize(caption: str) -> Words:
    """Lower-case a caption, split off clitics and drop punctuation, much as the Penn Treebank tokenizer does."""
    text = unicodedata.normalize("NFC", caption).lower().replace("\u2019", "'")
    return [_BRACKETS.get(token, token) for token in _TOKEN.findall(text)]


def _tokenize_corpus(
    predictions: Sequence[str], references: Sequence[Sequence[str]], tokenized: bool
) -> list[tuple[Words, list[Words]]]:
    """Validate the captions, and return the words of each prediction with the words of its references."""
    if not len(predictions) or len(predictions) != len(references):
        raise ValueError(f"There are {len(predictions)} predictions for {len(references)} lists of references.")
    if any(isinstance(texts, str) or not len(texts) for texts in references):
        raise ValueError("Each prediction needs a list of at least one reference.")
    split = str.split if tokenized else tokenize
    return [(split(text or ""), list(map(split, texts))) for text, texts in zip(predictions, references, strict=True)]


def supports_cider(references: Sequence[Sequence[str]], *, tokenized: bool = False) -> bool:
    """Return whether CIDEr can be above 0. An n-gram that is in the references of every item has the weight 0.

    Args:
        references: The reference captions of each item.
        tokenized: Whether the captions are already split by spaces.
    """
    split = str.split if tokenized else tokenize
    ngram_sets = (_collect_ngrams(map(split, texts)) for texts in references)
    first_set = next(ngram_sets, None)
    return any(ngram_set != first_set for ngram_set in ngram_sets)


def compute_cider(
    predictions: Sequence[str], references: Sequence[Sequence[str]], *, tokenized: bool = False
) -> list[float]:
    """Compute CIDEr-D. N-grams are weighted by their rarity in `references`, so pass the whole test set.

    Args:
        predictions: The predicted caption of each item.
        references: The reference captions of each item.
        tokenized: Whether the captions are already split by spaces.

    Returns:
        The score of each item, from 0 to 10.

    Raises:
        ValueError: The lengths differ, or an item has no reference, or all items have the same references.
    """
    items = _tokenize_corpus(predictions, references, tokenized)
    if not supports_cider(references, tokenized=tokenized):
        raise ValueError("CIDEr is 0 for every prediction unless there are at least 2 items with different references.")
    document_frequencies = Counter(ngram for _, item_references in items for ngram in _collect_ngrams(item_references))

    def compute_tf_idf(words: Words, order: int) -> dict[NGram, float]:
        return {
            ngram: count * math.log(len(items) / max(document_frequencies[ngram], 1))
            for ngram, count in Counter(_list_ngrams(words, order)).items()
        }

    def score_pair(prediction: Words, reference: Words) -> float:
        length_difference = len(prediction) - len(reference)
        length_penalty = math.exp(-((length_difference / _CIDER_LENGTH_SIGMA) ** 2) / 2)
        similarities = [
            _compute_clipped_cosine(compute_tf_idf(prediction, order), compute_tf_idf(reference, order))
            for order in _NGRAM_ORDERS
        ]
        return length_penalty * sum(similarities) / len(_NGRAM_ORDERS)

    return [
        _CIDER_SCALE * sum(score_pair(prediction, reference) for reference in item_references) / len(item_references)
        for prediction, item_references in items
    ]


def _compute_clipped_cosine(prediction: dict[NGram, float], reference: dict[NGram, float]) -> float:
    """Return the cosine of two TF-IDF vectors, with each weight of `prediction` clipped to that of `reference`."""
    dot_product = sum(
        min(weight, reference[ngram]) * reference[ngram] for ngram, weight in prediction.items() if ngram in reference
    )
    if dot_product == 0:
        return 0.0
    return dot_product / math.hypot(*prediction.values()) / math.hypot(*reference.values())


def _collect_ngrams(captions: Iterable[Words]) -> set[NGram]:
    """Return the distinct n-grams of every order in `captions`."""
    return {ngram for words in captions for order in _NGRAM_ORDERS for ngram in _list_ngrams(words, order)}


def _list_ngrams(words: Words, order: int) -> list[NGram]:
    return [tuple(words[start : start + order]) for start in range(len(words) - order + 1)]


def compute_rouge_l(
    predictions: Sequence[str], references: Sequence[Sequence[str]], *, tokenized: bool = False
) -> list[float]:
    """Compute ROUGE-L from the best precision and the best recall over the references of each item.

    Args:
        predictions: The predicted caption of each item.
        references: The reference captions of each item.
        tokenized: Whether the captions are already split by spaces.

    Returns:
        The score of each item, from 0 to 1.

    Raises:
        ValueError: The lengths differ, or an item has no reference.
    """
    items = _tokenize_corpus(predictions, references, tokenized)
    return [_score_rouge_l(prediction, item_references) for prediction, item_references in items]


def _score_rouge_l(prediction: Words, references: list[Words]) -> float:
    lengths = [_compute_lcs_length(prediction, reference) for reference in references]
    if not any(lengths):
        return 0.0
    precision = max(lengths) / len(prediction)
    recall = max(length / len(reference) for length, reference in zip(lengths, references, strict=True) if length)
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def _compute_lcs_length(first: Words, second: Words) -> int:
    """Return the length of the longest common subsequence, by dynamic programming with one row at a time."""
    row = [0] * (len(second) + 1)
    for first_word in first:
        previous_row = row
        row = [0]
        for index, second_word in enumerate(second):
            if first_word == second_word:
                row.append(previous_row[index] + 1)
            else:
                row.append(max(previous_row[index + 1], row[-1]))
    return row[-1]


def load_spice_scorer() -> Any:
    """Return pycocoevalcap's SPICE scorer after checking its dependencies, which it would download over plain HTTP.

    Raises:
        ModuleNotFoundError: The `spice` extra is not installed.
        FileNotFoundError: Java or Stanford CoreNLP is missing.
    """
    require_extra("spice")
    module = import_module("pycocoevalcap.spice.spice")
    if shutil.which("java") is None:
        raise FileNotFoundError("SPICE needs Java 8 on the PATH.")
    if not Path(str(module.__file__)).with_name("lib").joinpath("stanford-corenlp-3.6.0.jar").exists():
        raise FileNotFoundError(
            "SPICE needs Stanford CoreNLP 3.6.0. To download it, run: python -m pycocoevalcap.spice.get_stanford_models"
        )
    return module.Spice()


def compute_spice(
    predictions: Sequence[str], references: Sequence[Sequence[str]], *, tokenized: bool = False
) -> list[float]:
    """Compute SPICE with pycocoevalcap and Java.

    Args:
        predictions: The predicted caption of each item.
        references: The reference captions of each item.
        tokenized: Whether the captions are already split by spaces.

    Returns:
        The score of each item, from 0 to 1.

    Raises:
        ValueError: The lengths differ, or an item has no reference.
        OSError: A dependency is missing, or Java failed.
    """
    predictions_by_index = {}
    references_by_index = {}
    for index, (prediction, item_references) in enumerate(_tokenize_corpus(predictions, references, tokenized)):
        predictions_by_index[index] = [" ".join(prediction)]
        references_by_index[index] = [" ".join(reference) for reference in item_references]
    try:
        _, item_scores = load_spice_scorer().compute_score(references_by_index, predictions_by_index)
        return [scores["All"]["f"] for scores in item_scores]
    except subprocess.CalledProcessError as error:
        raise OSError("SPICE failed. It needs Java 8: later versions lack its JavaScript engine.") from error
