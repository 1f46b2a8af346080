"""How the times, order, counts and options in a query affect a search. "scene 3" matches the scene with seed 3."""

import json

import pytest
from PIL import Image

from twm_hf import SAMPLE_VIDEO, Selection, StreamingMemory, VideoIndex
from twm_hf.cli import main
from twm_hf.storage.wav import to_wav

from ..tiers import mark_slow_except
from ..videos import generate_tone, render_scene, write_video

SCENE_SEEDS = [4, 2, 1, 5, 6, 7, 1, 2, 8, 9, 1, 3, 10, 11]
SCENE_SECONDS = 10
STRUCTURED_QUERIES = [
    "What is shown at 0:07?",
    "the last five seconds",
    "What is in the very last frame?",
    "What is at 9:00?",
    "What happens after a cat?",
    "Who waves before the first goal?",
    "a cat, then a dog barks",
    "every time a cat",
    "In what order are they shown?",
    "a street without cars from 0:01 to 0:01.1",
    "Who?\nA. a cat\nB. a dog",
]


@pytest.fixture(scope="module")
def sequence_video(tmp_path_factory):
    scenes = [(seed, SCENE_SECONDS) for seed in SCENE_SEEDS]
    return write_video(tmp_path_factory.mktemp("sequence") / "sequence.mp4", scenes)


def get_scene_indices(times):
    """Return the index in `SCENE_SEEDS` of the scene at each of `times`."""
    return [int(seconds // SCENE_SECONDS) for seconds in times]


def select_scene_indices(memory, video, query, num_frames):
    return get_scene_indices(memory.select(video, query, num_frames).seconds)


@pytest.mark.parametrize("num_frames", [1, 4])
def test_select_with_timestamp_includes_it_and_scans_only_its_block(stubbed_memory, sequence_video, num_frames):
    selection = stubbed_memory.select(sequence_video, "What is shown at 2:15?", num_frames)
    assert len(selection) == num_frames
    assert 135 in selection.seconds
    assert all(133 <= seconds < 137 for seconds in selection.seconds)
    assert selection.reading["times"] == [135]
    assert selection.cost.frames_encoded <= 3
    assert {15, 95} <= set(stubbed_memory.select(sequence_video, "Is scene 9 there at 0:15 or 1:35?", 2).seconds)


def test_select_with_time_ranges_returns_frames_and_moments_within_them(stubbed_memory, sequence_video):
    selection = stubbed_memory.select(sequence_video, "scene 1 in the second half", 8)
    assert min(selection.seconds) >= 70
    assert selection.moments[0][:2] == pytest.approx((100, 110), abs=0.3)

    (moment,) = stubbed_memory.find(sequence_video, "scene 1 before 0:50")
    assert moment[:2] == pytest.approx((20, 30), abs=0.3)

    selection = stubbed_memory.select(sequence_video, "scene 5 from 0:00 to 0:10 and from 2:00 to 2:10", 8)
    assert set(get_scene_indices(selection.seconds)) == {0, 12}
    assert selection.found is False


@pytest.mark.parametrize(
    "query", ["What is shown at 9:00?", "scene 1 at 9:00", "What happens after scene 77?", "the fifth time scene 1"]
)
def test_select_with_unsatisfiable_constraint_reports_not_found(stubbed_memory, sequence_video, query):
    selection = stubbed_memory.select(sequence_video, query, 3)
    assert selection.found is False
    assert len(selection) == 3
    assert stubbed_memory.find(sequence_video, query) == []


@pytest.mark.parametrize(
    ("query", "expected_index"),
    [
        ("What happens after scene 5?", 4),
        ("What happens before scene 8?", 7),
        ("What is shown 25 seconds after scene 5?", 6),
        ("What happens between scene 5 and scene 7?", 4),
        ("What happens after the last time scene 1 is shown?", 11),
        ("Where is scene 1 after scene 8?", 10),
        ("Where is scene 2 before scene 6?", 1),
        ("the first time scene 1", 2),
        ("the second time scene 1", 6),
        ("the last time scene 1", 10),
    ],
)
def test_select_with_relative_or_ordinal_query_returns_that_scene(
    stubbed_memory, sequence_video, query, expected_index
):
    assert select_scene_indices(stubbed_memory, sequence_video, query, 1) == [expected_index]


def test_stream_and_index_with_temporal_query_return_same_scene_as_file(stubbed_memory, sequence_video, tmp_path):
    expected_indices = {"What happens after scene 5?": 4, "the last time scene 1": 10, "scene 2 after 1:00": 7}
    stream = StreamingMemory(stubbed_memory, list(expected_indices), 2)
    stream.watch(sequence_video, patience=0)
    index = VideoIndex(tmp_path / "index", stubbed_memory)
    index.add(sequence_video.parent, evidence="picture")
    for query, expected_index in expected_indices.items():
        assert get_scene_indices(stream.selection(query, 1).seconds) == [expected_index]
        assert get_scene_indices([index.search(query)[0].seconds]) == [expected_index]
    assert index.search("scene 2 at 9:00") == []


def test_select_with_sequence_query_returns_pair_in_that_order(stubbed_memory, sequence_video):
    assert set(select_scene_indices(stubbed_memory, sequence_video, "a scene 1, then a scene 2", 2)) == {6, 7}
    assert set(select_scene_indices(stubbed_memory, sequence_video, "scene 2 followed by scene 1", 2)) == {1, 2}


@pytest.mark.parametrize(
    ("query", "is_found"),
    [
        ("a scene 5, then a scene 9", True),
        ("a scene 4, then a scene 8, then a scene 11", True),
        ("a scene 1, then a scene 2", True),
        ("a scene 9, then a scene 5", False),
        ("a scene 4, then a scene 11, then a scene 8", False),
        ("a scene 5, then a scene 77", False),
        ("a scene 77, then a scene 5", False),
    ],
)
def test_select_with_sequence_query_is_found_only_if_order_holds(stubbed_memory, sequence_video, query, is_found):
    assert stubbed_memory.select(sequence_video, query).found is is_found
    assert bool(stubbed_memory.find(sequence_video, query)) is is_found


def test_select_with_count_query_returns_every_occurrence_and_other_scenes(stubbed_memory, sequence_video):
    scene_indices = set(select_scene_indices(stubbed_memory, sequence_video, "How many times is scene 1 shown?", 6))
    assert scene_indices > {2, 6, 10}
    assert len(scene_indices) == 6


def test_select_with_negation_avoids_negated_scene(stubbed_memory, sequence_video):
    for negated_seed, expected_seed in ((5, 9), (9, 5)):
        query = f"scene 5 or 9 except scene {negated_seed}"
        (scene_index,) = select_scene_indices(stubbed_memory, sequence_video, query, 1)
        assert SCENE_SEEDS[scene_index] == expected_seed


def test_select_with_multiple_choice_question_returns_scene_of_present_option(stubbed_memory, sequence_video):
    question = "Question: Which is shown?\nA. 71\nB. 9\nC. 72\nAnswer with the letter."
    selection = stubbed_memory.select(sequence_video, question, 1)
    assert get_scene_indices(selection.seconds) == [9]
    assert selection.reading["options"] == ["71", "9", "72"]


def test_select_with_list_of_images_and_texts_returns_result_for_each(stubbed_memory, sequence_video, tmp_path):
    image_path = tmp_path / "nine.png"
    Image.fromarray(render_scene(9, (300, 200))).save(image_path)
    selections = stubbed_memory.select(sequence_video, [render_scene(5), image_path, "scene 3"], 1)
    assert [get_scene_indices(selection.seconds) for selection in selections] == [[3], [9], [11]]
    moment_lists = stubbed_memory.find(sequence_video, [Image.fromarray(render_scene(1)), render_scene(77)])
    assert [len(moments) for moments in moment_lists] == [3, 0]
    selections[0].save(tmp_path / "saved")
    assert Selection.load(tmp_path / "saved").reading == {"image": True}
    with pytest.raises(ValueError, match="picture"):
        stubbed_memory.select(sequence_video, image_path, evidence="speech")


def test_commands_with_several_queries_print_and_save_each_result(encoder, sequence_video, tmp_path, capsys):
    image_path = tmp_path / "nine.png"
    Image.fromarray(render_scene(9)).save(image_path)
    video_path = str(sequence_video)
    arguments = [video_path, "a cat at 0:15", "a dog", "--image", str(image_path), "--model", encoder("siglip")]
    assert main(["select", *arguments, "-k", "1", "--out", str(tmp_path / "out")]) == 0
    assert "a cat at 0:15\nquery   look for: a cat; times: 0:15.0\nframe      0:15.00" in capsys.readouterr().out
    assert [Selection.load(tmp_path / "out" / name).query for name in "123"] == ["a cat at 0:15", "a dog", None]

    assert main(["find", *arguments, "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert [result["query"] for result in results] == ["a cat at 0:15", "a dog", str(image_path)]

    assert main(["select", video_path, "--image", video_path]) == 1
    assert "cannot identify image file" in capsys.readouterr().err


@pytest.mark.real_weights
def test_search_with_real_weights_finds_image_and_following_scene(real_memory):
    cat_selection = real_memory.select(SAMPLE_VIDEO, "a cat", 1, keep="visual")
    cropped_frame = cat_selection.frames[0][20:, 20:]
    (moment,) = real_memory.find(SAMPLE_VIDEO, cropped_frame)
    assert moment[:2] == pytest.approx((38, 42), abs=1)
    assert 42 <= real_memory.select(SAMPLE_VIDEO, "What comes after the cat?", 1, keep="visual").seconds[0] < 50


def test_surest_with_simple_found_query_keeps_only_confident_frames(stubbed_memory, sequence_video):
    selection = stubbed_memory.select(sequence_video, "scene 5", 6)
    confident = selection.surest()
    assert set(get_scene_indices(confident.seconds)) == {3}
    assert len(selection) == 6
    assert len(confident) < 6
    assert len(confident) == len(confident.frames) == len(confident.scores)
    original_index = selection.seconds.index(confident.seconds[0])
    assert (confident.frames[0] == selection.frames[original_index]).all()
    for query in ("scene 77", "every time scene 5", "scene 5 followed by scene 9", "What happens after scene 5?", None):
        assert len(stubbed_memory.select(sequence_video, query, 6).surest()) == 6


@pytest.mark.parametrize("query", mark_slow_except(STRUCTURED_QUERIES, "What happens after a cat?"))
def test_search_with_structured_query_supports_audio_files_streams_and_strategies(memory, manifest, tmp_path, query):
    audio_path = tmp_path / "tone.wav"
    audio_path.write_bytes(to_wav(generate_tone(440, 11)))
    video_path = manifest.with_name("a.mp4")
    stream = StreamingMemory(memory, query, 2)
    stream.watch(video_path, patience=0)
    selections = [memory.select(video_path, query, 2, strategy=name) for name in ("auto", "uniform", "paper", "aks")]
    assert all(1 <= len(selection) <= 2 for selection in (*selections, stream.selection()))
    assert memory.select(audio_path, query).audio_spans
    assert all(0 <= start < end <= 11.1 for start, end, _ in memory.find(video_path, query))
