"""Extract the fenced blocks of README.md and docs/*.md."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[2]
FENCED_BLOCK = re.compile(r"^( *)(`{3,}|~{3,})[ \t]*([\w-]*)[^\n]*\n(.*?)^ *\2[ \t]*$", re.MULTILINE | re.DOTALL)
LANGUAGE_ALIASES = {"": "sh", "bash": "sh", "shell": "sh", "py": "python", "yml": "yaml"}


class Example(NamedTuple):
    page: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {self.text.strip().partition('\n')[0].partition('  #')[0].strip()[:60]}"

    def split_commands(self):
        """Return a shell block's commands, without comments, one for each line and each side of `&&`."""
        lines = (re.sub(r"(^|\s)#.*", "", line) for line in self.text.replace("\\\n", " ").splitlines())
        return [shlex.join(shlex.split(part)) for line in lines for part in line.split("&&") if part.strip()]


def parse_examples(page, markdown):
    return [
        Example(page, LANGUAGE_ALIASES.get(language, language), re.sub(rf"(?m)^{indent}", "", text))
        for indent, _, language, text in FENCED_BLOCK.findall(markdown)
    ]


EXAMPLES = [
    example
    for path in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]
    for example in parse_examples(path.name, path.read_text("utf-8"))
]


def select_examples(language):
    return [example for example in EXAMPLES if example.language == language]


def find_example(language, pattern):
    """Return the text of the only block in `language` that matches the regular expression."""
    [text] = [example.text for example in select_examples(language) if re.search(pattern, example.text)]
    return text


def assert_only_loopback(text):
    """Refuse to run an example that names a device, or a host other than loopback."""
    hosts = re.findall(r"\w+://(?:[^/\s]*@)?([^/:\s'\"]+)", text) + re.findall(r"\b\d+(?:\.\d+){3}\b", text)
    assert set(hosts) <= {"127.0.0.1"} and "/dev/" not in text, f"substitute a loopback server in: {text}"
