"""Evidence packets: sealed records of why a rule was thought safe."""
