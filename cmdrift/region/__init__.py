"""Where a drift happened."""

from collections.abc import Callable

from cmdrift.numeric.arrays import Flags, Singles

Membership = Callable[[Singles], Flags]
"""Says which of some rows, given as columns, are inside a region."""
