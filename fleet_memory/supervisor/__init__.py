"""What supervisors tell: Harness's ledger and telemetry, and which run a session belongs to."""
