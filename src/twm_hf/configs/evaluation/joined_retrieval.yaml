# Retrieval among videos from `make_haystack.py --videos`, where a query describes one part of a video.
task: retrieval
output_dir: runs/joined_retrieval
data: {manifest: joined/part.jsonl}
select: {num_frames: 2, preset: cmd}
arms:
  uniform, best 2 of 30: {strategy: uniform, sampled_frames: 30}
  uniform, mean of 30: {strategy: uniform, num_frames: 30}
  uniform: {strategy: uniform}
  paper: {strategy: paper}
  auto: {strategy: auto}
  index: {index: true}
