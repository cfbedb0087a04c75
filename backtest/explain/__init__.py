"""Why a rule did or did not fire at one event."""
