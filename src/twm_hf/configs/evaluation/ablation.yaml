# The paper's Appendix B. An arm without the visual or the auditory memory samples that modality uniformly.
task: questions
output_dir: runs/ablation
data:
  name: music-avqa-v2
  annotations: data/music_avqa_v2
  videos: data/music_avqa_v2/videos
host: trained
select: {num_frames: 10, num_audio_segments: 1, preset: music-avqa}
batch_size: 64
arms:
  uniform: {strategy: uniform}
  no visual memory: {strategy: uniform, sound_strategy: paper}
  no auditory memory: {strategy: paper, sound_strategy: uniform}
  both memories: {strategy: paper}
