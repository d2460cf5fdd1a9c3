"""The one place that chooses adapters, from settings."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from offtake import path
from offtake.bus.embedded import open_embedded_bus
from offtake.bus.kafka_settings import KafkaSettings
from offtake.bus.port import Bus
from offtake.catalog.catalog import Catalogs, SingleTenant, open_catalog
from offtake.catalog.connections import CatalogConnections, CatalogSchemas
from offtake.catalog.key_checks import agree_on_keys
from offtake.catalog.tenants import Tenants, open_tenants, unknown_tenant
from offtake.catalog.vault import CatalogVault
from offtake.connectors.access import Access, Resolver, system_resolver
from offtake.connectors.registry import Registry
from offtake.destinations.service import Lakes, no_lake
from offtake.engine.core import Core
from offtake.engine.slots import BriefTurns
from offtake.keys import Keyring
from offtake.local.limits import limits_from_environment
from offtake.model.errors import InvalidInput
from offtake.model.ids import DEFAULT_TENANT
from offtake.model.limits import Limits
from offtake.pipeline.platform import Platform
from offtake.sources.secrets import SecretFinder
from offtake.store.disk import local_path
from offtake.store.location import is_url, open_store
from offtake.store.port import Store
from offtake.store.prefixed import PrefixedStore
from offtake.web.auth import Authenticate
from offtake_cli import credentials
from offtake_cli.home import Home
from offtake_cli.home_keys import KEYS, HomeKeys
from offtake_cli.settings import Settings

_SHARED_PLACE = "s3://bucket/prefix, or a shared folder's full path"


def is_shared(location: str) -> bool:
    """Whether it means the same in every process, wherever that was started."""
    place = location.removeprefix("sqlite:///")
    return "://" in place or Path(place).is_absolute()


@dataclass(frozen=True)
class Wiring:
    settings: Settings
    kafka: KafkaSettings
    limits: Limits
    resolver: Resolver = system_resolver

    @classmethod
    def from_environment(cls) -> "Wiring":
        return cls(Settings.load(), KafkaSettings.load(), limits_from_environment())

    @property
    def embedded(self) -> bool:
        return self.kafka.servers is None

    @property
    def home(self) -> Home:
        return Home(self.settings.home)

    @property
    def has_keys(self) -> bool:
        """Whether `keys` would find some, and not make them."""
        return bool(self.settings.keys) or (self.embedded and (self.home.root / KEYS).exists())

    def keys(self) -> Keyring:
        if self.settings.keys:
            return Keyring.parse(self.settings.keys.get_secret_value())
        if self.embedded:
            return HomeKeys(self.home)
        raise InvalidInput(
            "With Kafka, every process must be given the same keys.",
            fix="Set OFFTAKE_KEYS to the output of `offtake keys generate`.",
        )

    def authenticate(self) -> Authenticate:
        """For the roles that serve an API."""
        return credentials.authenticate(self.settings, self.home if self.embedded else None)

    def require_shared(self, *names: str) -> None:
        """With Kafka, refuse a `catalog`, `store` or `land` that would be this process's alone."""
        catalog = self.settings.catalog
        places = {
            "catalog": (catalog and catalog.get_secret_value(), "a postgresql:// URL"),
            "store": (self.settings.store, _SHARED_PLACE),
            "land": (self.settings.land, _SHARED_PLACE),
        }
        for name in () if self.embedded else names:
            given, example = places[name]
            if not is_shared(given or ""):
                raise InvalidInput(
                    f"With Kafka, every process must be given the same {name}.",
                    fix=f"Set OFFTAKE_{name.upper()} to {example}.",
                )

    def open_bus(self, *, read_only: bool = False) -> AbstractAsyncContextManager[Bus]:
        if self.embedded:
            return open_embedded_bus(self.home.path("bus.db"), read_only=read_only)
        from offtake.bus.kafka import open_kafka_bus

        return open_kafka_bus(self.kafka)

    def open_store(self) -> AbstractAsyncContextManager[Store]:
        return open_store(self.settings.store or str(self.home.path("store")))

    @asynccontextmanager
    async def open_land(self) -> AsyncIterator[Lakes]:
        settings = self.settings
        if not (settings.land or self.embedded):
            yield no_lake
            return
        async with open_store(settings.land or str(self.home.path("land"))) as store:
            yield lambda tenant: PrefixedStore(store, tenant) if settings.multi_tenant else store

    def secrets(self, tenant: str) -> SecretFinder:
        folder = self.settings.secrets_dir and self.settings.secrets_dir.expanduser()
        if self.settings.multi_tenant:
            return SecretFinder(None, folder and folder / tenant)
        return SecretFinder(os.environ, folder)

    @asynccontextmanager
    async def open_catalogs(self) -> AsyncIterator[Catalogs]:
        if self.settings.multi_tenant:
            async with self.open_tenants() as tenants:
                yield tenants
        else:
            async with open_catalog(self._catalog_url("catalog.db"), DEFAULT_TENANT) as catalog:
                yield SingleTenant(catalog)

    def open_tenants(self) -> AbstractAsyncContextManager[Tenants]:
        return open_tenants(self._catalog_url("tenants.db"), self.keys())

    async def check_listed(self, tenant: str) -> None:
        """Raises TenantRefused. Needs only the list of tenants, not this one's database."""
        async with self.open_tenants() as tenants:
            if tenant not in await tenants.tenants():
                raise unknown_tenant(tenant)

    def _catalog_url(self, default: str) -> str:
        given = self.settings.catalog
        return given.get_secret_value() if given else f"sqlite:///{self.home.path(default)}"

    def _folders(self) -> list[Path]:
        places = filter(None, (self.settings.store, self.settings.land))
        folders = [local_path(place) for place in places if not is_url(place)]
        return [self.home.root, *folders] if self.embedded else folders

    def access(self, tenant: str) -> Access:
        settings = self.settings
        trusted = not settings.multi_tenant
        roots = [root.expanduser() for root in settings.file_roots]
        secrets = [settings.secrets_dir.expanduser()] if settings.secrets_dir else []
        return Access(
            link_local=False,
            private=trusted,
            ambient_credentials=settings.host_credentials,
            networks=settings.allowed_networks,
            file_roots=tuple(root if trusted else root / tenant for root in roots),
            hidden=(self.home.root, *secrets),
            resolver=self.resolver,
        )

    @asynccontextmanager
    async def open_platform(self) -> AsyncIterator[Platform]:
        keys, mask_key = self.keys(), self.settings.mask_key
        async with (
            self.open_bus() as bus,
            self.open_catalogs() as catalogs,
            self.open_store() as store,
            self.open_land() as land,
        ):
            await agree_on_keys(catalogs, keys, alone=self.embedded)
            connectors = Registry(self.access, CatalogVault(catalogs, keys))

            async def check_tenant(tenant: str) -> None:
                await catalogs.of(tenant)

            engine = Core(
                encode=path.encode,
                open_fields=path.open_fields,
                connectors=connectors,
                connections=CatalogConnections(catalogs, keys, connectors),
                schemas=CatalogSchemas(catalogs),
                limits=self.limits,
                check_tenant=check_tenant,
                slots=self.settings.connection_slots,
                stall_seconds=self.settings.stall_seconds,
                turns=BriefTurns(),
                mask_key=mask_key.get_secret_value() if mask_key else None,
            )
            yield Platform(
                bus=bus,
                catalogs=catalogs,
                store=store,
                keys=keys,
                engine=engine,
                land=land,
                secrets=self.secrets,
                timings=self.settings,
                encrypt_results=self.settings.encrypt_results,
                folders=self._folders(),
            )
