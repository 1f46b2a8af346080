# The paper's settings for CMD: 5 frames per round (k), 7 rounds, diversity 0.6 (alpha 1).
output_dir: runs/cmd
model:
  preset: cmd
data:
  train: data/cmd/train.csv
  frames_per_clip: 35
training:
  learning_rate: 1.0e-4
  num_train_epochs: 10
