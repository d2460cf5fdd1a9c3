"""The services' settings: OFFTAKE_* variables, checked at start."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyNetwork, PositiveFloat, PositiveInt, SecretStr, model_validator
from pydantic.functional_validators import AfterValidator, BeforeValidator
from pydantic_settings import NoDecode, SettingsConfigDict

from offtake.engine.slots import DEFAULT_SLOTS
from offtake.environment import Environment
from offtake.local.limits import ReadSettings
from offtake.pipeline.timings import Timings
from offtake.web.urls import is_loopback
from offtake_cli.home import DEFAULT_HOME


def _split(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _split_paths(value: object) -> object:
    return _split(value.replace(os.pathsep, ",") if isinstance(value, str) else value)


def _token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if not re.fullmatch(r"[!-~]{16,}", text):
        raise ValueError("Use 16 or more ASCII characters, with no spaces")
    return SecretStr(text)


def _jwks_url(url: str) -> str:
    if not (url.startswith("https://") or (url.startswith("http://") and is_loopback(url))):
        raise ValueError("Use an https:// URL, since whoever can alter these keys can sign tokens")
    return url


class Settings(Environment, Timings, ReadSettings):
    model_config = SettingsConfigDict(env_prefix="OFFTAKE_")

    home: Path = Field(DEFAULT_HOME, description="Where the defaults below keep their files.")
    catalog: SecretStr | None = Field(None, description="postgresql://…; else SQLite in the home.")
    store: str | None = Field(None, description="A folder or s3://… for results; else in the home.")
    land: str | None = Field(None, description="A folder or s3://… for syncs; else in the home.")
    secrets_dir: Path | None = Field(None, description="A folder with a file for each secretRef.")
    keys: SecretStr | None = Field(None, description="Master keys; else one is made in the home.")
    mask_key: SecretStr | None = Field(
        None, description="The key of masks, of 16 bytes or more. `run` and `sync` take it too."
    )
    api_token: Annotated[SecretStr, AfterValidator(_token)] | None = Field(
        None, description="The API's bearer token; else one is made in the home."
    )
    multi_tenant: bool = Field(False, description="true takes each caller's tenant from a JWT.")
    jwt_jwks_url: Annotated[str, AfterValidator(_jwks_url)] | None = Field(
        None, description="Where an identity provider publishes the keys that check tokens."
    )
    jwt_key: SecretStr | None = Field(None, description="Or a PEM key or secret that checks them.")
    jwt_issuer: str = Field("offtake", description="The `iss` that tokens must have.")
    jwt_audience: str = Field("offtake", description="The audience that tokens must name.")
    jwt_audience_claim: str = Field(
        "aud", description="The claim that names it, such as `client_id`; or `none`."
    )
    jwt_tenant_claim: str = Field("tenantId", description="The claim that names the tenant.")
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)
    ] = Field("info", description="The least severe lines that are logged.")
    encrypt_results: bool = Field(True, description="false stores plain NDJSON.")
    retention_days: PositiveFloat | None = Field(
        None, description="Days to keep results and ended jobs; else for ever."
    )
    file_roots: Annotated[tuple[Path, ...], NoDecode, BeforeValidator(_split_paths)] = Field(
        (), description="Folders that stored SQLITE and FILES connections may read."
    )
    allowed_networks: Annotated[tuple[IPvAnyNetwork, ...], NoDecode, BeforeValidator(_split)] = (
        Field((), description="Networks that connections may reach despite the address guard.")
    )
    host_credentials: bool = Field(
        False,
        description="true lets stored connections use the service's own logins and proxies.",
    )
    # Twice a connection's slots, so that one dead database cannot fill an extractor.
    extractor_tasks: PositiveInt = Field(
        2 * DEFAULT_SLOTS, description="Tasks that one extractor reads at once."
    )

    @model_validator(mode="after")
    def _tenants_share_no_login(self) -> Self:
        if self.host_credentials and self.multi_tenant:
            raise ValueError(
                "OFFTAKE_HOST_CREDENTIALS would give every tenant the service's own logins."
                " Unset it, or OFFTAKE_MULTI_TENANT"
            )
        return self
