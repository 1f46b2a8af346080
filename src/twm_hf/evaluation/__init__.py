"""`twm evaluate`: compare selection strategies by the accuracy and the cost of a downstream model."""
