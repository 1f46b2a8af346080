"""The kinds of evidence. Each builds a `Track` from a video without a query, and then scores it for a query."""
