"""Decode files and streams to timed frames and audio samples. This is the only package that imports PyAV."""

from .errors import MediaError, NoVideoError
from .frame_list import FrameList
from .metadata import FileTimeline
from .source import MediaFile, Source
from .timeline import Frame, Timeline, Video
from .video_file import VideoFile

__all__ = [
    "FileTimeline",
    "Frame",
    "FrameList",
    "MediaError",
    "MediaFile",
    "NoVideoError",
    "Source",
    "Timeline",
    "Video",
    "VideoFile",
]
