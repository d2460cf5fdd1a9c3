from offtake.keys import generate_key
from tests.console.harness import Forms
from tests.intake.harness import open_api


async def test_signing_out_ends_that_session_on_every_intake_and_no_other(tmp_path):
    shared = {"catalog": f"sqlite:///{tmp_path}/catalog.db", "keys": generate_key()}
    async with (
        open_api(tmp_path / "a", **shared) as first,
        open_api(tmp_path / "b", **shared) as second,
        Forms(first.url) as person,
        Forms(first.url) as colleague,
        Forms(second.url) as copy,
    ):
        await person.sign_in()
        await colleague.sign_in()
        port, other_port = (each.url.rpartition(":")[2] for each in (first, second))
        copy.cookies.set(f"offtake-{other_port}", person.cookies[f"offtake-{port}"])
        key = await copy.key()

        await person.submit("/sign-out")

        for reply in (await copy.get("/"), await copy.post("/add-source", data={"form_key": key})):
            assert reply.headers["location"].startswith("/sign-in?why=")
        assert (await colleague.get("/")).status_code == 200
        await person.sign_in()
        assert (await person.get("/")).status_code == 200
