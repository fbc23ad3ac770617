"""The formats of messages. Each reader turns bytes into dicts, lists and plain values."""
