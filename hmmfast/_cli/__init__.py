"""The `hmmfast` command. Each subcommand is a module with a `run`, imported only when used."""
