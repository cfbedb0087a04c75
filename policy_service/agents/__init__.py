"""The processes of supervised and hooked agents on this machine."""
