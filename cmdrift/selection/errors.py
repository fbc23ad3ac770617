"""Why regions can't be applied to some records."""


class SelectionError(ValueError):
    """Its text is a sentence without the capital and the full stop."""


class UnknownOnset(SelectionError):
    """Nothing tells which records came before the onset."""


class UnknownStreams(SelectionError):
    """The regions are of several streams, and the records don't say which they are of."""
