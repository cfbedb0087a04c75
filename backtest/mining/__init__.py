"""Finding rules in history: early signs of the ways in which runs end badly."""
