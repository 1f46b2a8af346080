# Moment retrieval on a manifest with the columns video, text and spans. Rows with spans [] are absent queries.
# To compare a checkpoint with the first arm, add arms.tuned.model=runs/moments.
task: moments
output_dir: runs/moments_evaluation
data: {manifest: spans.jsonl}
select: {num_frames: 4}
arms:
  auto: {strategy: auto}
  find: {find: true}
  uniform: {strategy: uniform}
