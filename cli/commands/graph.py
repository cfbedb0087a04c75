"""`harness graph`."""

import typer

app = typer.Typer()
