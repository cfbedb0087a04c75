"""What a tool call does and how it ended, whichever agent made it."""
