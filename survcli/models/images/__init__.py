"""Models of whole slides: each patch is scored, and a case is the average of its patches."""
