"""Records to outputs, for one partition. The worker and both replays run this."""
