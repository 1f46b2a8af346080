"""Builds chat requests, and inspects what the proxy forwarded or returned."""

import json
import re
from base64 import b64encode

CHAT_PATH = "/v1/chat/completions"


def encode_data_url(data):
    return f"data:video/mp4;base64,{b64encode(data).decode()}"


def build_video_part(url, **options):
    return {"type": "video_url", "video_url": {"url": str(url), **options}}


def build_chat_with_part(part, question="scene 2"):
    return {"model": "tiny", "messages": [{"role": "user", "content": [part, {"type": "text", "text": question}]}]}


def build_chat(url, question="scene 2", **options):
    return build_chat_with_part(build_video_part(url, **options), question)


def get_forwarded_chat(upstream):
    """Return the body of the last request that `upstream` received."""
    return json.loads(upstream.requests[-1].body)


def extract_frame_seconds(message):
    """Return the times in the frame labels of a forwarded `message`."""
    labels = " ".join(re.findall(r'"Frames? at[^"]*', json.dumps(message)))
    return [float(time) for time in re.findall(r"([\d.]+) s", labels)]


def get_error_message(response):
    return response.json()["error"]["message"]
