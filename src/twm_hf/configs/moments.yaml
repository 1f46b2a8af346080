# Fine-tunes the base checkpoint's scoring head on rows of video, text and spans.
output_dir: runs/moments
stage: moments
model:
  store_encoders: false
data:
  train: data/moments/train.jsonl
  validation_share: 0.2
