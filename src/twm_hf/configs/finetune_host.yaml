# Fine-tunes a host on the frames that each question selects. The manifest has video, question and answer.
output_dir: runs/host
stage: host
model:
  host: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
data:
  train: data/questions.csv
  frames_per_clip: 4
training:
  learning_rate: 2.0e-5
  num_train_epochs: 1
  per_device_train_batch_size: 4
  per_device_eval_batch_size: 4
