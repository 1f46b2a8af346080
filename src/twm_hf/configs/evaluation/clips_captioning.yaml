# Captioning of the clips in a manifest, against their "captions".
task: captioning
output_dir: runs/clips_captioning
data: {manifest: clips.jsonl, text_column: captions, split: test}
select: {num_frames: 2, preset: msr-vtt}
batch_size: 8
arms:
  uniform: {strategy: uniform}
  paper: {strategy: paper}
  auto: {strategy: auto}
