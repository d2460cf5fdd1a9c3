"""`offtake keys`: key pairs that sign, the master keys, and what is derived from those."""

import base64
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import events, options, output
from offtake_cli.failure import FAILED
from offtake_cli.interrupts import run_async

if TYPE_CHECKING:
    from offtake.history.vouch import Vouched
    from offtake.keys import Keyring
    from offtake_cli.wiring import Wiring

app = typer.Typer(help="Make keys that sign; and, with the service's settings, manage its keys.")

TenantId = Annotated[str | None, typer.Option(metavar="ID", help="Needed in multi-tenant mode.")]


@app.command(epilog=options.examples("offtake keys pair acme"))
def pair(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The files' path, without .pem.")],
    as_json: options.Json = False,
) -> None:
    """Write NAME.pem, which signs and stays with you, and NAME.pub.pem, which you hand out."""
    from offtake.model.errors import Conflict
    from offtake.signatures import SigningKey

    stem, key = name.removesuffix(".pem"), SigningKey.generate()
    private, public = (options.local_path(f"{stem}{end}") for end in (".pem", ".pub.pem"))
    for path in (private, public):
        if os.path.lexists(path):
            raise Conflict(f"{path} is there already.", fix="Choose another name.")
    _write(private, key.private_pem().encode(), os.O_EXCL, 0o600)
    _write(public, key.public().pem().encode(), os.O_EXCL)
    if as_json:
        output.document({"privateKey": str(private), "publicKey": str(public)})
    else:
        output.line(
            f"Wrote {private}, for --sign. Keep it secret.",
            f"Wrote {public}, for `offtake verify --key`. Hand it out.",
        )


@app.command(epilog=options.examples("offtake keys public > service.pub.pem"))
def public(
    tenant: Annotated[
        str | None,
        typer.Option(metavar="ID", help="In multi-tenant mode, add this tenant's manifests' keys."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Print the keys that check the service's manifests and events. They are no secret."""
    from offtake_cli.wiring import Wiring

    wiring = Wiring.from_environment()
    keys = _existing(wiring)
    events_only = wiring.settings.multi_tenant and tenant is None
    text = keys.public(None if events_only else _tenant(wiring, tenant)).pem()
    if as_json:
        output.document({"pem": text})
    else:
        output.write(text.encode())


@app.command(
    epilog=options.examples(
        "offtake keys sign lake/bronze/shop/_syncs/shop/manifests/000000000007.json --sign acme.pem"
    )
)
def sign(
    manifests: Annotated[list[str], typer.Argument(metavar="MANIFEST...", help="Files.")],
    key: options.Sign = None,
    tenant: TenantId = None,
    as_json: options.Json = False,
) -> None:
    """Sign manifests that were written without a key, or with an old one. Check them first.

    With no key given, it signs as the service does.
    """
    from offtake.destinations.proof import users_signer
    from offtake.model.errors import ReadFailed
    from offtake.model.manifest import Manifest
    from offtake.model.paths import SIGNED
    from offtake.store.manifests import parse_manifest
    from offtake_cli.wiring import Wiring

    signer = users_signer(key)
    if signer is None:
        wiring = Wiring.from_environment()
        if not wiring.has_keys:
            raise typer.BadParameter("Give the key to sign with.", param_hint="--sign")
        keys = wiring.keys()
        signer = keys.signing_key(keys.current, _tenant(wiring, tenant))
    signatures = {}
    for path in map(options.local_path, manifests):
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ReadFailed(f"{path} cannot be read: {error.strerror}.") from None
        parse_manifest(data, str(path), Manifest, in_part=True)
        signatures[f"{path}{SIGNED}"] = signer(data)
    for name, signature in signatures.items():
        _write(Path(name), signature, os.O_TRUNC)
    if as_json:
        output.document({"signatures": list(signatures)})
    else:
        output.line(*(f"Wrote {name}." for name in signatures))


@app.command(epilog=options.examples("export OFFTAKE_KEYS=$(offtake keys generate)"))
def generate(as_json: options.Json = False) -> None:
    """Print a new entry for OFFTAKE_KEYS, with a version above any in use. Changes nothing."""
    from offtake.keys import generate_key
    from offtake_cli.wiring import Wiring

    wiring = Wiring.from_environment()
    entry = generate_key(max(wiring.keys().versions) + 1 if wiring.has_keys else 1)
    if as_json:
        output.document({"key": entry})
    else:
        output.line(entry)


@app.command(epilog=options.examples("offtake keys rotate"))
def rotate(as_json: options.Json = False) -> None:
    """Seal every stored secret again, under the first key. The service may keep running.

    If the keys are in the home, this makes a new one first. Results stay under their old keys.
    """
    from offtake_cli.home_keys import HomeKeys
    from offtake_cli.wiring import Wiring

    wiring = Wiring.from_environment()
    keys = _existing(wiring)
    wiring.require_shared("catalog")
    if isinstance(keys, HomeKeys):
        keys.add()
    count, missed = run_async(_reseal, wiring, keys)
    if as_json:
        output.document({"keyVersion": keys.current, "resealed": count, "missed": missed})
    else:
        output.line(f"Sealed {output.count(count, 'secret')} again, under key {keys.current}.")
    if missed:
        causes = [f"  {tenant}: {cause}" for tenant, cause in missed.items()]
        output.note(
            "Error: Some secrets still need an old key. Keep it, and run this again.", *causes
        )
        raise typer.Exit(FAILED)
    output.note("Keep each older key for as long as you need its results and events.")


@app.command(epilog=options.examples("offtake keys export --tenant acme > acme-keys.json"))
def export(
    tenant: TenantId = None,
    as_json: options.AlwaysJson = False,
) -> None:
    """Print the keys that decrypt and verify one tenant's results, and open nothing else."""
    from offtake_cli.wiring import Wiring

    wiring = Wiring.from_environment()
    keys = _existing(wiring)
    tenant = _tenant(wiring, tenant)
    derived = {
        str(version): {
            purpose: base64.b64encode(keys.derive(version, purpose, tenant)).decode()
            for purpose in ("results", "verification")
        }
        for version in keys.versions
    }
    output.document({"formatVersion": 1, "tenantId": tenant, "keys": derived})


@app.command(epilog=options.examples("offtake keys vouch"))
def vouch(
    doubted: Annotated[
        bool, typer.Option("--doubted", help="Also for those that `audit` calls unsigned.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Sign for the events and manifests of an older Offtake, so that `audit --key` believes them.

    Run it once, when every process is upgraded. No other unsigned event is believed after it.
    """
    done = run_async(_vouch, doubted)
    if as_json:
        counts = {"events": done.events, "manifests": done.manifests}
        output.document(counts | {"newest": done.newest, "passedOver": done.passed_over})
        return
    newest = f" The newest is of {done.newest:%Y-%m-%dT%H:%M:%SZ}." if done.newest else ""
    listed = f"{output.count(done.events, 'event')} and {output.count(done.manifests, 'manifest')}"
    output.line(f"Vouched for {listed}.{newest}")
    if done.passed_over:
        output.note(
            f"Warning: Passed over {output.count(done.passed_over, 'event')} that `offtake audit`"
            " calls unsigned. If you know that an older Offtake sent them, give --doubted."
        )


async def _vouch(doubted: bool) -> "Vouched":
    from offtake.history.vouch import vouch
    from offtake_cli.wiring import Wiring

    wiring = Wiring.from_environment()
    keys = _existing(wiring)
    events.require_events(wiring)
    wiring.require_shared("store")
    async with wiring.open_bus() as bus, wiring.open_store() as store, wiring.open_land() as land:
        return await vouch(bus, store, land, keys, doubted=doubted)


def _tenant(wiring: "Wiring", tenant: str | None) -> str:
    from offtake.model.ids import DEFAULT_TENANT

    if wiring.settings.multi_tenant:
        if tenant is None:
            raise typer.BadParameter("Name a tenant.", param_hint="--tenant")
        run_async(wiring.check_listed, tenant)
    elif tenant not in (None, DEFAULT_TENANT):
        message = "There are no other tenants unless OFFTAKE_MULTI_TENANT is true."
        raise typer.BadParameter(message, param_hint="--tenant")
    return tenant or DEFAULT_TENANT


def _write(path: Path, data: bytes, flag: int, mode: int = 0o666) -> None:
    from offtake.model.errors import WriteFailed

    try:
        opened = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | flag, mode)
        with os.fdopen(opened, "wb") as file:
            file.write(data)
    except OSError as error:
        raise WriteFailed(f"{path} cannot be written: {error.strerror}.") from None


def _existing(wiring: "Wiring") -> "Keyring":
    from offtake.model.errors import NotFound

    if wiring.embedded and not wiring.has_keys:
        raise NotFound(
            f"There are no keys in {wiring.home.root}.",
            fix="Run this where `offtake serve` runs, or set OFFTAKE_HOME or OFFTAKE_KEYS.",
        )
    return wiring.keys()


async def _reseal(wiring: "Wiring", keys: "Keyring") -> tuple[int, dict[str, str]]:
    """How many secrets were sealed again, and why any tenant's were not."""
    from offtake.catalog.key_checks import agree_on_keys, release_old_keys
    from offtake.catalog.rotation import reseal_catalog, reseal_tenants
    from offtake.catalog.tenants import Tenants
    from offtake.model.errors import Failed

    missed = {}
    async with wiring.open_catalogs() as catalogs:
        await agree_on_keys(catalogs, keys, alone=wiring.embedded)
        count = await reseal_tenants(catalogs, keys) if isinstance(catalogs, Tenants) else 0
        for tenant in await catalogs.tenants():
            try:
                count += await reseal_catalog(await catalogs.of(tenant), keys)
            except Failed as error:
                missed[tenant] = error.message
        if not missed:
            await release_old_keys(catalogs, keys)
    return count, missed
