"""The key of these tests, and tokens as the standard library makes them."""

import hmac
import json

from tests.cli.commandline import offtake

KEY = "a mask key for tests only"


def token(text, key=KEY):
    return hmac.digest(key.encode(), str(text).encode(), "sha256").hex()


def direct(*arguments, **options):
    """Each table's rows, from `offtake run`."""
    [tables] = json.loads(offtake("run", *arguments, "--direct", **options).stdout).values()
    return tables


def rows(source, *masks, flags=(), **options):
    masked = (word for mask in masks for word in ("--mask", mask))
    [found] = direct("--from", source, *masked, *flags, **options).values()
    return found


def write_lines(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(each)}\n" for each in records), encoding="utf-8")
    return path
