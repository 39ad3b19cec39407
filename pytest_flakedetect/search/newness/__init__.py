"""Tell whether a change brought a finding, by running its setup at the merge base."""
