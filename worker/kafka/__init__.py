"""The parts of the worker that talk to Kafka."""
