"""The library's messages for a server's clients, who have no flags or commands to type."""

import re

_ASK = "Ask whoever runs the server."
_QUOTED = r"(?<!\w)'(?!mentee )[^'\n]*'"
_FLAG_OR_COMMAND = re.compile(
    r"(?<![\w-])--[a-z]|\bmentee (?:agent|correct|discover|eval|improve|label|learn|memory|predict|suggest)\b"
)
_SENTENCE = re.compile(rf"(?:{_QUOTED}|.)+?(?:[.?](?= )|$)", re.M)

# What a client can do instead. Any other sentence that names a flag or a command is left out.
_REWORDINGS = {
    r"Choose --sheet from": "Choose from",
    r"Choose one with --sheet": "Choose one",
    r" --sheet chooses another\.": "",
    r"Leave out --sheet": "Choose none",
    r"(Check|Leave out) --header-row": r"\1 the header row",
    r"A file with no header has no --header-row": "A file with no header has no header row",
    r"or give --header-row or --delimiter": "or choose another header row",
    r"If its text looks wrong, give --encoding": "If its text looks wrong, save it as CSV in UTF-8",
    r", or give --encoding": "",
    r" \(--plain switches that off\)": "",
    r"add --no-header": "say that the file has no header",
    r"Add --no-header if it is one, or else name the column with --input": "Choose the column to read",
    r" for --(input|label|options|note)\.": r" for the \1.",
    r"Choose with --(input|label) NAME \(or its position\)": "Choose it",
    r"give --input once for each field": "choose a column for each field",
    r"Check --input and --label": "Check which columns are chosen",
    r"Check the flags": "Choose another column for one of them",
    r"Is --label the right column": "Do the labels come from the right column",
    r", or start afresh with: mentee .*": ".",
    r"Add --kind labels, --kind tags or --kind scale": "Choose the kind of answer",
    r", or a --guide that lists the labels": "",
    r"Check --label too": "Check the label column too",
    r"Give a JSON object, or give --label a column for each field": "Give a value for each of its fields",
    r", or change the field with --schema": "",
    r"Learn some records, or a --schema": "Teach it some records",
    r"To name a field of it, give --label .*?\. To learn": "To learn",
    r"or else name the column with --input": "or else choose the column to read",
    r"add --kind (\w+)": r"choose \1 as the kind of answer",
    r" If it is a mistake, 'mentee memory undo' takes it back\.": "",
    r"Name it with --label, and all that the model should read with --input": "Choose the columns",
    r"with --kind (\w+)": r"with \1 as the kind of answer",
    r"another --task": "another task",
    r"List all the scores from lowest to highest in a --guide": "Use one of the task's scores, or numbers",
    r", or list the scores from lowest to highest in a --guide": "",
    r" A --guide can name them\.": "",
    r"If they are one, see 'mentee memory labels --merge'": "If they are one, spell them alike",
    r"Teach it with 'mentee learn FILE'": "Start it with some examples",
    r"Make one with 'mentee learn FILE', or check --memory": "Start a task to make one",
    r"'mentee memory log' lists its changes": "Its history lists them",
    r" 'mentee memory list' shows the ids\.": " It may have been removed.",
    r"^no_llm fills only": "Without the language model it fills only",
    r"^auto goes without the probe": "It goes without the probe",
    r"Make one with 'mentee memory snapshot NAME'": "Make one first",
    r"Give --docs FOLDER, or questions with a context": "Give a text to answer from",
    r" Give it in --to\.": "",
    r", or use --model local, which needs none": "",
    r"For a better one: mentee memory reembed .*": "Whoever runs the server can choose a better one.",
}


def for_clients(message: str) -> str:
    for pattern, replacement in _REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    if not _names_a_flag(message):
        return message
    kept = [sentence.strip() for sentence in _SENTENCE.findall(message) if not _names_a_flag(sentence)]
    return " ".join([*kept, _ASK]) if kept else f"That needs a change to the server's settings. {_ASK}"


def _names_a_flag(text: str) -> bool:
    """What is in quotes is the user's own."""
    return bool(_FLAG_OR_COMMAND.search(re.sub(_QUOTED, "", text)))
