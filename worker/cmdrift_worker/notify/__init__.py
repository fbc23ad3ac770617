"""`cmdrift notify`: confirmed episodes, from the events topic to a webhook."""
