"""`offtake tenants`: the tenants of a multi-tenant service."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import options, output
from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake_cli.wiring import Wiring

app = typer.Typer(
    help="Add, move and list tenants, and make tokens. Run these with the service's settings."
)

Tenant = Annotated[str, typer.Argument(metavar="ID", help="The tenant's id.")]


@app.command(
    epilog=options.examples(
        "offtake tenants add acme", 'echo "$ACME_URL" | offtake tenants add acme --catalog -'
    )
)
def add(
    tenant: Tenant,
    catalog: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="An empty postgresql:// database of the tenant's own; - reads the URL from stdin."
            "  [default: SQLite in the home, without Kafka]",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Add a tenant. A running service sees it at once."""
    from offtake.model.ids import check_tenant_id

    check_tenant_id(tenant)
    wiring = _wiring()
    if catalog is None and wiring.embedded:
        url = f"sqlite:///{wiring.home.path(f'catalog-{tenant}.db')}"
    else:
        url = _catalog_url(catalog)

    async def listed(url: str) -> None:
        async with wiring.open_tenants() as tenants:
            await tenants.add(tenant, url)

    run_async(listed, url)
    if as_json:
        output.document({"tenantId": tenant})
    else:
        output.line(f"Added {tenant}.")


@app.command(epilog=options.examples('echo "$ACME_URL" | offtake tenants move acme --catalog -'))
def move(
    tenant: Tenant,
    catalog: Annotated[
        str,
        typer.Option(
            metavar="URL", help="A database that holds the tenant's catalog; - reads it from stdin."
        ),
    ],
    as_json: options.Json = False,
) -> None:
    """Give a tenant's catalog a new URL. It copies nothing, and services need a restart."""
    wiring = _wiring()

    async def moved(url: str) -> None:
        async with wiring.open_tenants() as tenants:
            await tenants.move(tenant, url)

    run_async(moved, _catalog_url(catalog))
    if as_json:
        output.document({"tenantId": tenant})
    else:
        output.line(f"Moved {tenant}. Restart every process that is running.")


@app.command("list", epilog=options.examples("offtake tenants list"))
def list_(as_json: options.Json = False) -> None:
    """List the tenants' ids."""
    wiring = _wiring()

    async def fetch() -> list[str]:
        async with wiring.open_tenants() as tenants:
            return await tenants.tenants()

    found = run_async(fetch)
    if as_json:
        output.document({"tenants": found})
    elif found:
        output.line(*found)
    else:
        output.note("There are no tenants. Add one with `offtake tenants add ID`.")


@app.command(epilog=options.examples("export OFFTAKE_API_TOKEN=$(offtake tenants token acme)"))
def token(
    tenant: Tenant,
    hours: Annotated[
        int, typer.Option(min=1, max=24 * 366, metavar="N", help="How long it is good for.")
    ] = 24,
    caller: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="Its `sub`, by which events name who did what.", show_default=False
        ),
    ] = "",
    as_json: options.Json = False,
) -> None:
    """Print a JWT for a tenant, where no identity provider does that."""
    from offtake.model.errors import InvalidInput
    from offtake_cli.credentials import jwt_claims, jwt_key

    wiring = _wiring()
    settings, home = wiring.settings, wiring.home if wiring.embedded else None
    key = None if settings.jwt_jwks_url else jwt_key(settings, home)
    if key is None or key.signing is None:
        raise InvalidInput(
            "These settings can check tokens but not sign them.",
            fix="Get one from your identity provider, or set OFFTAKE_JWT_KEY to the private key.",
        )
    run_async(wiring.check_listed, tenant)
    issued = key.issue(tenant, jwt_claims(settings), hours * 3600, caller)
    if as_json:
        output.document({"tenantId": tenant, "token": issued})
    else:
        output.line(issued)


def _catalog_url(given: str | None) -> str:
    from offtake.model.errors import InvalidInput
    from offtake_cli.wiring import is_shared

    url = sys.stdin.read().strip() if given == "-" else given
    if url is None or not is_shared(url):
        raise InvalidInput(
            "The tenant needs a database that every process can reach.",
            fix="Give --catalog postgresql://user:password@host:port/database.",
        )
    return url


def _wiring() -> "Wiring":
    from offtake.model.errors import InvalidInput
    from offtake_cli.wiring import Wiring

    wiring = Wiring.from_environment()
    if not wiring.settings.multi_tenant:
        raise InvalidInput(
            "There is one tenant, `default`, unless OFFTAKE_MULTI_TENANT is true.",
            fix="Set it, both for this command and for the service.",
        )
    wiring.require_shared("catalog")
    return wiring
