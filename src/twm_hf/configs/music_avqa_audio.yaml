# The second stage for MUSIC-AVQA: trains the audio engine of the model that music_avqa.yaml saved.
output_dir: runs/music_avqa_audio
stage: audio
model:
  checkpoint: runs/music_avqa
  audio: mel
  audio_visual_query: true
data:
  train: data/music_avqa/train.csv
training:
  learning_rate: 1.0e-4
  num_train_epochs: 10
