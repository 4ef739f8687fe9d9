"""A rough guess at whether texts are English, for advice on the embedder."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

_ENGLISH = "the and of to is it my for you that this with have not was are what how can why i"
_OTHERS = """
der und ist nicht ich ein eine mein meine das le les et est une pas je des pour el los las que por
una mi es con il che non sono não uma meu minha het een niet ik mijn och jag inte nie się jest bir
ve yang dan
"""


def seems_not_english(texts: Iterable[str]) -> bool:
    sample = " ".join(text[:500] for text in islice(texts, 500)).casefold()
    letters = [character for character in sample if character.isalpha()]
    if sum(character > "\u024f" for character in letters) > len(letters) / 4:  # Not Latin.
        return True
    words = Counter(re.findall(r"\w+", sample))
    english, others = (sum(words[word] for word in common.split()) for common in (_ENGLISH, _OTHERS))
    return others >= max(3, words.total() / 25) and others > english / 2
