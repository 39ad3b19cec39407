"""Tell objects apart, in code that runs for each call or object of a test."""

# It serves as `id` does. That raises an audit event, which runs our hook and costs ten times more.
address = object.__hash__
