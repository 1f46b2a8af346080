# The paper's settings for MSR-VTT: 3 frames per round (k), 3 rounds, diversity 0.5 (alpha 1).
output_dir: runs/msrvtt
model:
  preset: msr-vtt
data:
  train: data/msrvtt/train.csv
  frames_per_clip: 9
training:
  learning_rate: 1.0e-4
  num_train_epochs: 10
