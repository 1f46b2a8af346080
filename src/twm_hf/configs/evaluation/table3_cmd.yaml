# The paper's Table 3: text-to-video retrieval, with the dual encoder as the host.
task: retrieval
output_dir: runs/table3
data:
  name: cmd
  annotations: data/cmd
  videos: data/cmd/videos
select: {num_frames: 12, preset: cmd}
arms:
  uniform: {strategy: uniform}
  paper: {strategy: paper}
  auto: {strategy: auto}
  index: {index: true}
