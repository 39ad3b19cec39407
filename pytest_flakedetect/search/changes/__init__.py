"""Work out which tests a change puts at risk."""
