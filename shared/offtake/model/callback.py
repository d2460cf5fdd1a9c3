"""Being told of a job's end by POST."""

import re
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr

from offtake.model.connection import Secret

_MAX_URL_LENGTH = 2000


def _checked(secret: SecretStr) -> SecretStr:
    url = secret.get_secret_value()
    if len(url) > _MAX_URL_LENGTH:
        raise ValueError(f"The limit is {_MAX_URL_LENGTH:,} characters.")
    with suppress(ValueError):
        parts = urlsplit(url)
        plain = re.fullmatch(r"[!-\[\]-~]+", url) and "@" not in parts.netloc
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return secret
    raise ValueError("Give an http:// or https:// URL, in ASCII, with no user or password.")


# A receiver often keeps its token in its URL.
CallbackUrl = Annotated[Secret, AfterValidator(_checked)]
