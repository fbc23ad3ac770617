"""The experiments of the two papers, beside their published figures. See docs/papers.md."""
