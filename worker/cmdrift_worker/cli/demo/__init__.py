"""`cmdrift demo`: a broker, a worker process, a producer and a reader, in one command."""
