"""The one feature encoder, for Kafka, files and Python."""
