"""The query-independent work: sample a video's frames, group them into shots, and store the resulting tracks."""
