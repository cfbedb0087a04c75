"""Renderings of a backtest that leave the terminal, and the wording that all renderings share."""
