import shutil
import subprocess

import numpy as np
import pytest

from twm_hf import StreamingMemory, VideoIndex
from twm_hf.encoders import checkpoint
from twm_hf.encoders.audio_text_encoder import AudioTextEncoder
from twm_hf.encoders.transcriber import Transcriber
from twm_hf.evidence.audio import is_generic_sound_query
from twm_hf.types import SAMPLE_RATE

from ..encoders.signals import mix_tones, write_wav
from ..stubs import create_stubbed_memory
from ..videos import generate_tone, write_video
from .stubs import create_memory_with_audio_encoder

VISUAL_AND_AUDIO = ["picture", "sound"]
FREQUENCY_BY_TEXT = {"a horn": 300, "a whistle": 2000, "a buzzer": 5000, "a cat": 2000, "eine Katze im Garten": 2000}
# Each is (frequency, start, duration).
TONES = [(300, 8, 3), (2000, 34, 3), (5000, 50, 1)]
WHISTLE_SPAN = pytest.approx((34, 37), abs=0.5)


def generate_embedding(seed):
    return np.random.default_rng(seed).normal(size=512).astype(np.float32) / 512**0.5


def list_spans(moments):
    return [(moment.start, moment.end) for moment in moments]


@pytest.fixture
def encoded_frequencies():
    """The dominant frequency of each segment that `audio_memory` has encoded."""
    return []


@pytest.fixture
def audio_memory(encoder, encoded_frequencies, monkeypatch):
    """A stubbed memory that embeds audio by its dominant frequency, which matches its text in `FREQUENCY_BY_TEXT`."""

    def embed_audio(self, audio, spans):
        for samples in audio.read(spans.tolist(), SAMPLE_RATE):
            frequency = round(np.abs(np.fft.rfft(samples)).argmax() * SAMPLE_RATE / len(samples))
            encoded_frequencies.append(frequency)
            yield generate_embedding(frequency)

    def embed_texts(self, texts):
        return np.stack([generate_embedding(FREQUENCY_BY_TEXT.get(text) or list(text.encode())) for text in texts])

    monkeypatch.setattr(Transcriber, "transcribe", lambda *_: [])
    monkeypatch.setattr(AudioTextEncoder, "embed", embed_audio)
    monkeypatch.setattr(AudioTextEncoder, "embed_texts", embed_texts)
    return create_stubbed_memory(encoder("siglip"))


@pytest.fixture(scope="module", params=[0, 0.003], ids=["silence", "noise"])
def tones_video(tmp_path_factory, request):
    """Scenes 0 to 9, of 6 seconds each, with `TONES`."""
    scenes = [(seed, 6) for seed in range(10)]
    path = tmp_path_factory.mktemp("tones") / "tones.mp4"
    return write_video(path, scenes, sound=mix_tones(TONES, noise_level=request.param))


@pytest.fixture
def tones_wav(tmp_path):
    return write_wav(tmp_path / "tones.wav", mix_tones(TONES))


@pytest.mark.parametrize("evidence", [VISUAL_AND_AUDIO, "sound"])
def test_select_with_matching_sound_returns_its_frame_moment_and_audio(audio_memory, tones_video, evidence):
    selection = audio_memory.select(tones_video, "a whistle", 1, evidence=evidence)
    assert 33.5 <= selection.seconds[selection.best] < 37.5
    assert selection.found is True
    assert selection.moments[0][:2] == WHISTLE_SPAN
    assert selection.moments[0].evidence == ("sound",)
    assert selection.audio_method == "query"
    assert selection.audio_spans == [WHISTLE_SPAN]
    assert list_spans(audio_memory.find(tones_video, "a whistle", evidence=evidence)) == [WHISTLE_SPAN]


@pytest.mark.parametrize("query", ["a cat", "Is there a cat?"])
def test_select_with_visible_subject_is_not_found_by_sound_alone(audio_memory, tones_video, query):
    selection = audio_memory.select(tones_video, query, 1, num_audio_segments=1)
    assert selection.found is False
    assert selection.audio_spans == [WHISTLE_SPAN]
    assert audio_memory.find(tones_video, query) == []


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("a whistle", {}),
        ("When do we hear a cat?", {}),
        ("eine Katze im Garten", {}),
        ("a cat", {"evidence": VISUAL_AND_AUDIO}),
    ],
)
def test_find_with_sound_not_ruled_out_by_wording_returns_sound(audio_memory, tones_video, query, options):
    assert list_spans(audio_memory.find(tones_video, query, **options)) == [WHISTLE_SPAN]


def test_find_with_visible_subject_in_audio_only_file_returns_sound(audio_memory, tones_wav):
    assert list_spans(audio_memory.find(tones_wav, "a cat")) == [WHISTLE_SPAN]


def test_select_with_visual_evidence_only_encodes_no_audio(audio_memory, encoded_frequencies, tones_video):
    selection = audio_memory.select(tones_video, "a whistle", evidence="picture")
    assert selection.found is False
    assert selection.audio_method == "frames"
    assert encoded_frequencies == []


def test_select_with_unrelated_audio_keeps_visual_result(audio_memory, tones_video):
    selection = audio_memory.select(tones_video, "scene 3", 1, evidence=VISUAL_AND_AUDIO)
    assert selection.found is True
    assert selection.moments[0][:2] == (18, 24)
    assert selection.moments[0].evidence == ("picture",)
    assert 18 <= selection.seconds[0] < 24
    assert selection.audio_method == "frames"


def test_select_without_match_returns_no_silent_segments(audio_memory, tones_video):
    selection = audio_memory.select(tones_video, "a giraffe", evidence=VISUAL_AND_AUDIO, num_audio_segments=3)
    assert selection.found is False
    assert len(selection.audio) == 3
    assert all(np.abs(samples).max() > 0.003 for samples in selection.audio)


@pytest.mark.parametrize("query", ["What is that noise?", "did you hear anything strange"])
def test_select_with_generic_query_returns_only_prominent_sounds(audio_memory, tones_video, query):
    selection = audio_memory.select(tones_video, query, evidence=VISUAL_AND_AUDIO, num_audio_segments=5)
    assert selection.found
    assert selection.moments[0].evidence == ("sound",)
    assert selection.audio_spans == [pytest.approx((start, start + duration), abs=0.5) for _, start, duration in TONES]


@pytest.mark.parametrize("query", ["When do we hear a whistle?", "the sound of a whistle"])
def test_find_with_query_prefix_ignores_prefix(audio_memory, tones_wav, query):
    assert list_spans(audio_memory.find(tones_wav, query, evidence="sound")) == [WHISTLE_SPAN]


@pytest.mark.parametrize("text", ["the sound of rain", "what is that", "a dog making noise", "was ist das"])
def test_is_generic_sound_query_with_subject_or_without_sound_word_returns_false(text):
    assert not is_generic_sound_query(text)


@pytest.mark.parametrize(("start", "duration"), [(70, 60), (0, 200)])
def test_find_with_constant_sound_encodes_it_once_and_returns_one_moment(
    audio_memory, encoded_frequencies, tmp_path, start, duration
):
    path = write_wav(tmp_path / "horn.wav", mix_tones([(300, start, duration)], 200))
    expected_span = pytest.approx((start, start + duration), abs=0.5)
    assert list_spans(audio_memory.find(path, "a horn", evidence="sound")) == [expected_span]
    assert audio_memory.select(path, "a horn", evidence="sound").moments[0][:2] == expected_span
    # The tone's start and end are clicks, which may be separate clusters.
    assert len(encoded_frequencies) <= 3


def test_find_with_varying_audio_finds_rare_sound_and_limits_encoding(audio_memory, encoded_frequencies, tmp_path):
    notes = [(400 + 13 * (start * 7 % 48), start, 5) for start in range(0, 240, 5)]
    loud_buzzer = [(5000, 101, 3)] * 2
    path = write_wav(tmp_path / "melody.wav", mix_tones(notes + loud_buzzer, 240))
    fractions = []
    moments = audio_memory.find(path, "a buzzer", evidence="sound", progress=fractions.append)
    assert list_spans(moments) == [(100, 105)]
    assert fractions == sorted(fractions)
    assert len(set(fractions)) > 5
    assert fractions[-1] == 1

    encoded_frequencies.clear()
    delayed_path = write_wav(tmp_path / "delayed.wav", np.concatenate([mix_tones([], 240), mix_tones(notes, 240)]))
    audio_memory.find(delayed_path, "a buzzer", evidence="sound")
    assert 5 < len(encoded_frequencies) <= 10


def test_select_with_different_ranges_encodes_each_sound_once(audio_memory, encoded_frequencies, tones_video):
    selection = audio_memory.select(tones_video, "a whistle", start=35, end=58, evidence="sound")
    assert selection.audio_spans == [(35, pytest.approx(37, abs=0.5))]
    assert audio_memory.select(tones_video, "a whistle", end=30, evidence="sound").found is False
    tone_frequencies = [frequency for frequency in encoded_frequencies if frequency in FREQUENCY_BY_TEXT.values()]
    assert tone_frequencies == [300, 2000, 5000]
    assert len(encoded_frequencies) <= 4


def test_select_with_audio_only_file_returns_moment_without_frames(audio_memory, tones_wav):
    selection = audio_memory.select(tones_wav, "a whistle", evidence=VISUAL_AND_AUDIO)
    assert len(selection) == 0
    assert selection.found is True
    assert selection.moments[0][:2] == WHISTLE_SPAN
    assert selection.audio_spans == [WHISTLE_SPAN]


def test_streaming_memory_with_early_sound_retains_its_audio(audio_memory, tmp_path):
    path = write_video(tmp_path / "long.mp4", [(seed, 6) for seed in range(40)], sound=mix_tones(TONES, 240))
    stream = StreamingMemory(audio_memory, "a whistle", 2, evidence=VISUAL_AND_AUDIO)
    stream.watch(path, patience=0)
    selection = stream.selection()
    assert selection.found is True
    assert selection.moments[0][:2] == WHISTLE_SPAN
    assert selection.audio_spans == [WHISTLE_SPAN]
    assert selection.audio[0].std() > 0.15


def test_index_search_with_audio_evidence_finds_video_with_sound(audio_memory, tones_video, tmp_path):
    expected_path = shutil.copy(tones_video, tmp_path / "tones.mp4")
    write_video(tmp_path / "other.mp4", [(1, 20)], sound=mix_tones(TONES[:1], 20))
    write_video(tmp_path / "mute.mp4", [(2, 20)])
    index = VideoIndex(tmp_path / "index.sqlite", audio_memory)
    index.add(tmp_path, evidence=VISUAL_AND_AUDIO)
    (match,) = index.search("a whistle", evidence=VISUAL_AND_AUDIO)
    assert match.video == str(expected_path)
    assert match.moments[0][:2] == WHISTLE_SPAN
    assert index.add(tmp_path, evidence=VISUAL_AND_AUDIO).unchanged == 3


@pytest.mark.parametrize("samples", [None, mix_tones([], 12, noise_level=1e-5)], ids=["none", "silent"])
def test_search_without_audible_audio_makes_no_hub_request(stubbed_memory, tmp_path, monkeypatch, samples):
    monkeypatch.setattr(checkpoint, "resolve_pinned_options", lambda *_, **__: pytest.fail("Unexpected Hub request."))
    path = write_video(tmp_path / "quiet.mp4", [(1, 6), (2, 6)], sound=samples)
    queries = "scene 2", "a whistle", "what is that noise"
    selections = [stubbed_memory.select(path, query, evidence=VISUAL_AND_AUDIO) for query in queries]
    assert [selection.found for selection in selections] == [True, False, False]
    index = VideoIndex(tmp_path / "index.sqlite", stubbed_memory)
    index.add(path, evidence=VISUAL_AND_AUDIO)
    assert len(index.search("scene 2", evidence=VISUAL_AND_AUDIO)) == 1


@pytest.mark.parametrize("seconds", [0.01, 0.15, 0.35])
def test_select_with_very_short_audio_returns_one_segment(memory, tmp_path, seconds):
    path = write_wav(tmp_path / "a.wav", generate_tone(300, seconds))
    assert len(memory.select(path, "a horn", evidence="sound").audio) == 1


def test_select_with_clap_model_uses_its_cosines_without_presence_prediction(encoder, tones_wav):
    memory = create_memory_with_audio_encoder(encoder, encoder("clap"))
    selection = memory.select(tones_wav, "a dog barks", evidence="sound", num_audio_segments=3)
    assert selection.found is None
    assert selection.audio_method == "query"
    assert selection.audio_spans[1] == WHISTLE_SPAN

    segments = list(memory.open(tones_wav).audio.read(selection.audio_spans, 48_000))
    audio_inputs = memory.processor.create_audio_preparer()(segments)["audio_inputs"]
    float_inputs = {name: tensor.float() for name, tensor in audio_inputs.items()}
    output = memory.model.audio_encoder(input_ids=memory.processor.tokenize_audio_query("a dog barks"), **float_inputs)
    expected_cosines = (output.audio_embeds @ output.text_embeds[0]).tolist()
    assert selection.relevance[:, 2] == pytest.approx(expected_cosines, abs=1e-4)


@pytest.mark.real_weights
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_search_with_real_weights_separates_speech_from_beep_and_rejects_absent_sound(real_memory, tmp_path):
    subprocess.run(["espeak-ng", "-w", tmp_path / "speech.wav", "The meeting has been moved to Tuesday."], check=True)
    (speech,) = real_memory.open(tmp_path / "speech.wav").audio.read([(0, 3)], SAMPLE_RATE)
    samples = mix_tones([(1000, 5, 1)], 30)
    samples[20 * SAMPLE_RATE :][: len(speech)] += speech
    path = write_wav(tmp_path / "mixed.wav", samples)
    for query, start in (("a beep", 5), ("a robotic voice speaking", 20)):
        selection = real_memory.select(path, query, evidence="sound", num_audio_segments=1)
        assert selection.audio_spans[0][0] == pytest.approx(start, abs=0.5)
    assert len(real_memory.find(path, "a beep", evidence="sound")) == 1
    assert real_memory.find(path, "a giraffe", evidence="sound") == []
