"""`cmdrift select`: the records of a region, or a training set, from a file or a topic."""
