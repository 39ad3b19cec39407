"""The user's checkout: its git history and its Python source."""
