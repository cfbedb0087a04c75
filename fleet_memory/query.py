"""What to look for in facts and episodes, given an agent's query."""

import re

_MAX_WORDS = 16
_PUNCTUATION = "\"'`.,;:!?()[]{}<>*"
_ENDING = re.compile("(?<=[a-z]{4})(ing|ed|e?s)$")


def search_terms(query: str) -> list[str]:
    """Each is looked for anywhere in a text, so without its ending `failing?` finds `fails` too."""
    terms = (_ENDING.sub("", word.strip(_PUNCTUATION)) for word in query.split())
    return list(dict.fromkeys(filter(None, terms)))[:_MAX_WORDS]
