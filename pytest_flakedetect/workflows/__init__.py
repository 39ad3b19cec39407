"""Each command's steps, from top to bottom. No pytest hook, process or print is here."""
