"""The running worker: the Faust app, its probes, metrics and log."""
