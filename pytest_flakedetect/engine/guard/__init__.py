"""Keep an experiment from changing anything that is not disposable."""
