import pickle

from datasets.fingerprint import Hasher
from datasets.utils._dill import dumps

from twm_hf import WorkingMemory


def test_fingerprint_depends_on_weights_without_serializing_them(memory, encoder, video):
    weights = memory.model.projection.weight.detach().cpu().numpy().tobytes()
    original_hash = Hasher.hash(memory)
    assert weights in pickle.dumps(memory)
    assert weights not in dumps(memory)
    memory.select(video, "a cat")
    assert Hasher.hash(memory) == original_hash == Hasher.hash(WorkingMemory.from_pretrained(encoder("siglip")))
    memory.model.vision_encoder.logit_bias.data += 1
    assert Hasher.hash(memory) != original_hash
