"""Read and edit Python source."""
