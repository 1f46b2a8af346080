"""`ScoringHead`: every weight between the encoders' outputs and a search result."""

import copy
from typing import Self

import torch
from torch import nn

from .audio_calibration import AudioCalibration
from .decoding import Decoding
from .fusion import Fusion
from .presence import PresenceHead
from .span_head import SpanHead
from .temporal_weights import TemporalWeights
from .text_calibration import TextCalibration
from .visual_calibration import VisualCalibration


class ScoringHead(nn.Module):
    """Turns similarities into logits, a distribution over spans and a presence probability.

    Searches of files, streams and indexes call the same parts as training does. `print(head)` lists all values, and
    `head.spans.set_values(cut_weight=0)` changes one.

    Attributes:
        visual: Converts the cosines of frames to logits. Trainable.
        text: Does so for speech and on-screen text.
        audio: Does so for sounds.
        fusion: Weighs the kinds of evidence against each other, and combines them.
        temporal: Applies relations such as "after" and "then".
        spans: Gives each span of time a logit of being the moment. Trainable.
        presence: Gives the logit that the video has a match at all. Trainable.
        decoding: The settings by which moments, matches and frames are read from the span distribution.
    """

    def __init__(self) -> None:
        super().__init__()
        self.visual = VisualCalibration()
        self.text = TextCalibration()
        self.audio = AudioCalibration()
        self.fusion = Fusion()
        self.temporal = TemporalWeights()
        self.spans = SpanHead()
        self.presence = PresenceHead()
        self.decoding = Decoding()

    def copy_for_search(self) -> Self:
        """Return a frozen copy on the CPU in float64, so that results do not depend on the model's device."""
        with torch.inference_mode(False):
            return copy.deepcopy(self).cpu().double().requires_grad_(False).eval()
