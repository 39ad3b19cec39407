"""Compare two setups until luck is ruled out, and shrink a setup."""
