# Trains an audio engine for the default encoder, with settings for a few hundred clips.
output_dir: runs/audio
stage: audio
model:
  audio: openai/whisper-tiny
data:
  train: data/clips.csv
training:
  learning_rate: 1.0e-3
  num_train_epochs: 8
  per_device_train_batch_size: 32
