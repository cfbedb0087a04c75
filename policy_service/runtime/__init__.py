"""The running service, and the workspace that an operation has with or without it."""
