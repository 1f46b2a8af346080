"""Small annotation files in the official layouts."""

import json


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def build_avqa_question(
    video, answer, text="Is the <Object> on the <LR>?", values=("tuba", "left"), kind=("Visual", "Location")
):
    """Return a MUSIC-AVQA question record."""
    return {
        "video_id": video,
        "type": json.dumps(kind),
        "question_content": text,
        "templ_values": json.dumps(values),
        "anser": answer,
    }


def write_msrvtt(directory, splits):
    """Write MSR-VTT annotations with two captions for each video. `splits` maps each video id to its split."""
    for name, file_splits in (("train_val", ("train", "validate")), ("test", ("test",))):
        videos = [{"video_id": video, "split": split} for video, split in splits.items() if split in file_splits]
        video_ids = [video["video_id"] for video in videos]
        sentences = [{"video_id": video, "caption": f"{video} {suffix}"} for suffix in "xy" for video in video_ids]
        write_json(directory / f"{name}_videodatainfo.json", {"videos": videos, "sentences": sentences})


def write_cmd(directory, movies):
    """Write Condensed Movies annotations. `movies` maps each movie id to its split and its clip ids."""
    directory.mkdir(parents=True, exist_ok=True)
    splits = [f"{movie},{split}" for movie, (split, _) in movies.items()]
    clips = [f'{movie},{clip},"Léa says ""{clip}"", twice."' for movie, (_, names) in movies.items() for clip in names]
    (directory / "split.csv").write_text("\n".join(["imdbid,split", *splits]))
    (directory / "descriptions.csv").write_text("\n".join(["imdbid,videoid,description", *clips]), encoding="utf-8")
