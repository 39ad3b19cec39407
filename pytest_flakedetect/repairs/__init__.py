"""Write a patch, and read one without running it."""
