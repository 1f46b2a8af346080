# Moment retrieval on Charades-STA. For QVHighlights or ActivityNet Captions, override data.name and the directories.
task: moments
output_dir: runs/moments_charades
data:
  name: charades-sta
  annotations: data/charades
  videos: data/charades/videos
select: {num_frames: 4}
arms:
  uniform: {strategy: uniform}
  auto: {strategy: auto}
  find: {find: true}
