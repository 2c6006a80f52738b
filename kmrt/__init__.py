"""Fast, exact k-means that gives one answer and survives the death of any process."""
