"""What git and the forges say of the fleet's repos. Nothing here reads them: it takes plain records."""
