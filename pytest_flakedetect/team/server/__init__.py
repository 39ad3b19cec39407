"""The team server: `protocol` and `findings` read requests, `app` answers, `listening` serves."""
