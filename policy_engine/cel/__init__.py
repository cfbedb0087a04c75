"""The rule language, stage by stage: parse, check, print, lower to SQL."""
