"""The method's mathematics: from scored spans to frames, moments and a presence prediction.

Nothing here reads a file or runs a model. Scores are logits (natural log-odds), and times are in seconds.

`head` holds all weights. `time_grid` fuses the kinds of evidence on one time axis and calls the head on it,
`span_posterior` is the resulting distribution over spans, and `ranking` derives the results from both.
"""
