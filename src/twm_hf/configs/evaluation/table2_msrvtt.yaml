# The paper's Table 2: captioning. Add spice=true for SPICE.
task: captioning
output_dir: runs/table2
data:
  name: msrvtt
  annotations: data/msrvtt
  videos: data/msrvtt/videos
select: {num_frames: 8, preset: msr-vtt}
arms:
  uniform: {strategy: uniform}
  paper: {strategy: paper}
  auto: {strategy: auto}
