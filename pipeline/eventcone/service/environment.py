"""Expands environment variables, and redacts secrets from messages."""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote

from eventcone_stages.errors import redact_passwords
from eventcone_stages.parsing import ErrorCollector, Node

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def expand_environment(node: Node, errors: ErrorCollector) -> Node:
    """Return `node` with each ${NAME} in a value expanded. An unset variable is added to `errors` and left as is."""
    if isinstance(node.value, dict):
        return Node({key: expand_environment(item, errors) for key, item in node.value.items()}, node.location)
    if isinstance(node.value, list):
        return Node([expand_environment(item, errors) for item in node.value], node.location)
    if not isinstance(node.value, str):
        return node
    missing = [name for name in _VARIABLE.findall(node.value) if not os.environ.get(name)]
    for name in missing:
        errors.add(node.location, f"the environment variable {name} is not set")
    return node if missing else Node(_VARIABLE.sub(_get_variable_value, node.value), node.location)


def redact_secrets(text: str, secrets: Iterable[str]) -> str:
    """Return `text` with `secrets` and the password of any URL redacted."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return redact_passwords(text)


def _get_variable_value(match: re.Match[str]) -> str:
    """Percent-encode the value in the userinfo of a URL, so that its characters are literal."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    in_userinfo = re.search(r"://[^/?]*$", before) and re.match(r"(?![/?]).*@", after)
    return quote(os.environ[match[1]], safe="") if in_userinfo else os.environ[match[1]]
