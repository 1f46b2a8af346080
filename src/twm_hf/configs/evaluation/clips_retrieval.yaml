# Retrieval among the clips of a manifest, by their "query".
task: retrieval
output_dir: runs/clips_retrieval
data: {manifest: clips.jsonl, text_column: query}
select: {num_frames: 8, preset: msr-vtt}
arms:
  uniform: {strategy: uniform}
  paper: {strategy: paper}
  auto: {strategy: auto}
  index: {index: true}
