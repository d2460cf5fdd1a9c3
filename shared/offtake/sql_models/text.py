"""A model's text, and the places in it that messages point to."""

from pydantic import Field

from offtake.model.base import Model
from offtake.model.errors import InvalidInput

MAX_SQL_BYTES = 256 * 1024


class SqlText(Model):
    file: str = Field("SQL", max_length=1000, description="For messages. It is never opened.")
    sql: str = Field(max_length=MAX_SQL_BYTES, repr=False, description="One SELECT.")

    def unfilled(self, variable: str) -> "BadModel":
        """For text that was meant to be replaced. A salt that stayed as written would be public."""
        return BadModel(
            self,
            self.sql.encode().rfind(variable.encode()),
            f"Nothing is substituted in a model, so {variable} would stay as it is written.",
            "To hash a field with a secret key, give its table `masks: {FIELD: hash}`, which come"
            " before the model. Otherwise write the value itself, or for these very characters,"
            " '$' || '{…}'.",
            "model-variable",
        )

    def line_at(self, position: int | None) -> int | None:
        """DuckDB counts positions in bytes."""
        data = self.sql.encode()
        if position is None or not 0 <= position <= len(data):
            return None
        return data.count(b"\n", 0, position) + 1

    def place(self, position: int | None = None) -> str:
        line = self.line_at(position)
        return f"{self.file}:{line}" if line else self.file


class BadModel(InvalidInput):
    """A mistake in a model's text. `rule` is lint's name for it."""

    def __init__(
        self, model: SqlText, position: int | None, cause: str, fix: str, rule: str = "model-sql"
    ) -> None:
        super().__init__(f"{model.place(position)}: {cause}", fix=fix)
        self.line = model.line_at(position)
        self.detail = cause
        self.rule = rule
