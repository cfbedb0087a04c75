"""What the product does on top of the runtime: hooks, doctor, proposals, schedules and agents' tools."""
