"""Kafka's clients and topics. Nothing here knows of Faust."""
