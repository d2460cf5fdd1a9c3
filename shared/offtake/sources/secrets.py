"""Secrets by reference."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from offtake.model.errors import NotFound

SECRET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
FOLDER_SETTING = "OFFTAKE_SECRETS_DIR"


def variable_of(secret: str) -> str:
    return "OFFTAKE_SECRET_" + re.sub(r"[.-]", "_", secret).upper()


@dataclass(frozen=True, repr=False)
class SecretFinder:
    """A `Secrets`. A multi-tenant host gives no variables, and the tenant's own folder."""

    variables: Mapping[str, str] | None
    folder: Path | None

    @classmethod
    def from_environment(cls) -> Self:
        folder = os.environ.get(FOLDER_SETTING)
        return cls(os.environ, Path(folder) if folder else None)

    def __call__(self, name: str) -> str:
        if not SECRET_NAME.fullmatch(name):
            raise NotFound("A secretRef is not a secret's name.", fix="Use A-Z a-z 0-9 . _ -.")
        variable = variable_of(name)
        if self.variables and (value := self.variables.get(variable)):
            return value
        cause = "was not found"
        try:
            if self.folder:
                # Editors and `echo` end a file with a line break that is no part of the secret.
                return (self.folder / name).read_text(encoding="utf-8-sig").rstrip("\n")
        except FileNotFoundError:
            pass
        except OSError as error:
            cause = f"could not be read: {error.strerror}"
        except UnicodeError:
            cause = "is not UTF-8 text"
        fix = f"Set {variable}, or put it in the file {name} in {FOLDER_SETTING}."
        if self.variables is None:
            fix = f"Have it put in the file {name}, in this tenant's folder in {FOLDER_SETTING}."
        raise NotFound(f"The secret {name!r} {cause}.", fix=fix)
