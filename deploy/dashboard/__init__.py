"""The Grafana dashboard. `python -m deploy.dashboard` writes the JSON that Compose and Helm use."""
