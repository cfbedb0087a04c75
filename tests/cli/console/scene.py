"""What the shared service holds."""

REPO = "forge.example/acme/shop"
PENDING = 4
HOSTILE = "[b]x[/]\x1b[2J[@click=app.quit]y"
AS_SHOWN = r"[b]x[/]\x1b[2J[@click=app.quit]y"
ANSWER = "It was [run:alpha#1], not [run:ghost#9]. [red]Sure[/]"
