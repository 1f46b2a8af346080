"""Loading models, and running them on the best device in the fastest safe precision."""
