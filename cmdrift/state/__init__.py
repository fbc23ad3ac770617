"""How state is stored: plain versioned data, never a pickle."""
