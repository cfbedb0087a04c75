"""The checks of `harness doctor`."""
