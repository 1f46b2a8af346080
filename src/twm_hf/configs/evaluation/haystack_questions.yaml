# Multiple-choice questions about one long video, from make_haystack.py and make_questions.py in scripts/benchmarks.
task: questions
output_dir: runs/haystack_questions
data: {manifest: questions.jsonl}
select: {num_frames: 4, preset: cmd}
max_new_tokens: 6
arms:
  uniform: {strategy: uniform}
  paper: {strategy: paper}
  auto: {strategy: auto}
  no video: {video: false}
