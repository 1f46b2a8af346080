"""Search in a file (`WorkingMemory`), a stream (`StreamingMemory`) and many files (`VideoIndex`).

All three call `pipeline.run_search` with a `TrackSource`. This module imports nothing, so that the command line can
validate `options.SearchOptions` before it loads torch.
"""
