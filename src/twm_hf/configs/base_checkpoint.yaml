# The hyperparameters of the base checkpoint. Run scripts/fit_base_checkpoint.py, which supplies the data and the paths.
output_dir: runs/base_checkpoint
stage: moments
data:
  train: supplied by the script
  absent_ratio: 0.5
loss:
  head_anchor_weight: 0.02
training:
  learning_rate: 1.0e-3
  num_train_epochs: 2
  eval_strategy: "no"
  save_strategy: "no"
