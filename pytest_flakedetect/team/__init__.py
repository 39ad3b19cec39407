"""What serves a team over time: imports, scores, the dashboard, the server and services."""
