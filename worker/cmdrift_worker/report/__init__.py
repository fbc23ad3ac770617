"""Records what a replay finds, in bounded memory, and writes it as report.html."""
