"""The commands: thin, and importing lazily so that `--help` is quick."""
