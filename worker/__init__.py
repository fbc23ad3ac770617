"""The service: Kafka, files, the command line and metrics around the method."""
