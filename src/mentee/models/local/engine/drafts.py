"""Guesses at the next few tokens, by prompt lookup.

Rules and searches often repeat words of the prompt. Checking a guess in the same pass as the next token
costs little, since writing waits on memory, and each token that was guessed rightly saves a whole pass.
"""

from mentee.models.local.backend import Tokens

_MATCH_LENGTHS = (3, 2)
_MAX_DRAFT_TOKENS = 3


def draft(tokens: Tokens) -> Tokens:
    """Return what followed the last few tokens when they last occurred, if they did."""
    for length in _MATCH_LENGTHS:
        ending = tokens[-length:]
        for end in reversed(range(length, len(tokens))):
            if tokens[end - length : end] == ending:
                return tokens[end : end + _MAX_DRAFT_TOKENS]
    return ()
