# The paper's Table 1: audio-visual question answering, with a small model trained for each arm as the host.
task: questions
output_dir: runs/table1
data:
  name: music-avqa-v2
  annotations: data/music_avqa_v2
  videos: data/music_avqa_v2/videos
host: trained
select: {num_frames: 10, num_audio_segments: 1, preset: music-avqa}
batch_size: 64
arms:
  uniform: {strategy: uniform}
  paper: {strategy: paper}
  auto: {strategy: auto}
