"""From a rule to its pull request. Nothing is kept on this machine: the forge and git are the record."""
