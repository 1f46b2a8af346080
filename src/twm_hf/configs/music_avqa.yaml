# The paper's settings for MUSIC-AVQA: 11 frames per round (k), 6 rounds, diversity 0.2 (alpha 1).
# music_avqa_audio.yaml is its second stage.
output_dir: runs/music_avqa
model:
  preset: music-avqa
data:
  train: data/music_avqa/train.csv
  frames_per_clip: 11
training:
  learning_rate: 1.0e-4
  num_train_epochs: 10
