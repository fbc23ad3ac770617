"""Arrays, compilation, distances and scaling: what all the numeric code shares."""
