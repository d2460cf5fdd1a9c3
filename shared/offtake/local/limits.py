"""The host's limits, from the environment."""

import os
from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from offtake.engine.read import STALL_SECONDS
from offtake.engine.slots import DEFAULT_SLOTS
from offtake.library import Engine
from offtake.model.errors import InvalidInput, Problem
from offtake.model.limits import Limits, Seconds, setting_of

M = TypeVar("M", bound=BaseModel)


class ReadSettings(BaseModel):
    """The OFFTAKE_* variables that `run` and `sync` share with the service."""

    connection_slots: PositiveInt = Field(
        DEFAULT_SLOTS,
        description="Reads at once on one connection, across all extractors.",
    )
    stall_seconds: Seconds = Field(
        STALL_SECONDS,
        description="How long a read waits for a silent source, or for its rows to be taken.",
    )


def limits_from_environment() -> Limits:
    """Add `.for_large_work()` for those."""
    return _from_environment(Limits, setting_of)


def engine_from_environment(limits: Limits | None = None) -> Engine:
    reads = _from_environment(ReadSettings, lambda name: f"OFFTAKE_{name.upper()}")
    return Engine(
        limits=limits,
        slots=reads.connection_slots,
        stall_seconds=reads.stall_seconds,
        mask_key=os.environ.get("OFFTAKE_MASK_KEY"),
    )


def _from_environment(model: type[M], variable: Callable[[str], str]) -> M:
    """A variable that is unset or empty leaves its default."""
    given = {
        name: value for name in model.model_fields if (value := os.environ.get(variable(name)))
    }
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InvalidInput(
            "A limit in the environment is not valid.",
            fix="Give a positive number, with no unit, or unset it.",
            problems=[
                Problem((variable(str(each["loc"][0])),), f"{each['msg']}.")
                for each in error.errors()
            ],
        ) from None
