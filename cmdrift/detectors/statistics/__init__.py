"""The statistics that detectors, episodes and regions share."""
