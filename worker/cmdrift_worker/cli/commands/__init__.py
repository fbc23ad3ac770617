"""One module for each command. Each defines `command` and imports heavy parts only inside it."""
