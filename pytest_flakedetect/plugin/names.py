"""The names under which our plugins are registered, by which they tell what a process is for."""

# The plugin that the engine puts into each process that runs a round.
ROUND_PLUGIN = "flakedetect-round"
DETECT_PLUGIN = "flakedetect-detect"
REPLAY_PLUGIN = "flakedetect-replay"
