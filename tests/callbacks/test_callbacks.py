import time
from dataclasses import replace
from unittest.mock import Mock

import httpx
import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from offtake.catalog.rotation import reseal_catalog
from offtake.connectors.access import Access
from offtake.keys import Keyring, generate_key
from offtake.pipeline.events import is_authentic
from offtake.pipeline.runtime import running
from offtake_planner.courier import RETRY_SECONDS, Courier
from tests.callbacks.receiver import SILENT, receiving
from tests.folders import files_under
from tests.pipeline.harness import TENANT, job
from tests.servers import certificates
from tests.service_sync.conftest import catalog_url, idle, logs, service
from tests.service_sync.harness import open_service
from tests.waiting import eventually

__all__ = ["catalog_url", "idle", "logs", "service"]


async def cancelled(service, url):
    """A job that has ended, with no worker running."""
    job_id = await service.pipeline.submit(job(["t"], callbackUrl=url, fresh=True))
    await service.pipeline.jobs.cancel(TENANT, job_id)
    return job_id


async def callback(service, job_id, until):
    async def reached():
        (found,) = (await service.ended(job_id))["callbacks"]
        return found if until(found) else None

    return await eventually(reached, timeout=30)


def courier(service, access=None, clock=time.time, **ports):
    platform = replace(service.pipeline.platform, **ports)
    return running([Courier(platform, access or service.pipeline.wiring.access, clock)])


async def test_the_final_event_arrives_signed_and_is_sent_until_taken(tmp_path, catalog_url, logs):
    async with open_service(tmp_path, catalog=catalog_url) as service, service.pipeline.roles():
        with receiving(500, 307, 200) as receiver:
            done = await service.http.finish(job(["t"], callbackUrl=receiver.url, requestId="r"))
            told = await callback(service, done["jobId"], lambda it: it["state"] != "pending")
        assert told == {"state": "delivered", "attempts": 3}
        checker = Webhook((await service.offtake("jobs", "callback-secret")).stdout.strip())
        for call in receiver.calls:
            event = checker.verify(call.body, call.headers)
            assert call.path == "/hook?token=hunter2"  # the redirect was not followed
            assert (event["type"], event["data"]["requestId"]) == ("offtake.job.completed", "r")
            assert call.headers["webhook-id"] == f"{done['jobId']}_{event['data']['seq']}"
            assert is_authentic(service.pipeline.platform.keys, call.body)
        with pytest.raises(WebhookVerificationError):
            checker.verify(call.body.replace(b"completed", b"cancelled"), call.headers)
        assert "Callback delivered" in (await service.offtake("jobs", "show", done["jobId"])).stdout
        assert "hunter2" not in f"{service.http.replies} {logs}"
        assert not any(
            b"hunter2" in (service.home / each).read_bytes() for each in files_under(service.home)
        )


async def test_https_needs_a_trusted_certificate_and_loads_the_authorities_once(
    tmp_path, monkeypatch
):
    issued = certificates.issue(tmp_path)
    async with open_service(tmp_path) as service, courier(service):
        with receiving(503, 503, 204, certificates=issued) as receiver:
            job_id = await cancelled(service, receiver.url)
            refused = await callback(service, job_id, lambda it: it.get("error"))
            assert "certificate was not accepted" in refused["error"]
            assert receiver.calls == []

            # Loading them blocks the planner, which a failing receiver must not do at each attempt.
            load = Mock(wraps=httpx.create_ssl_context)
            monkeypatch.setattr(httpx, "create_ssl_context", load)
            monkeypatch.setenv("SSL_CERT_FILE", str(issued.ca))
            await callback(service, job_id, lambda it: it["state"] == "delivered")
    assert [call.event["subject"] for call in receiver.calls] == [job_id] * 3
    assert load.call_count == 1


async def test_a_stopped_courier_loses_nothing_and_the_secret_outlasts_the_keys(tmp_path):
    old, new = generate_key(1), generate_key(2)
    async with open_service(tmp_path, keys=old) as service:
        first = (await service.http.call(200, "GET", "/v1/callback-secret"))["secret"]
        with receiving(SILENT, 204) as receiver:
            await cancelled(service, receiver.url)
            async with courier(service):
                await receiver.called()
            second = (await service.json("jobs", "callback-secret", "--rotate"))["secret"]
            catalog = await service.pipeline.platform.catalogs.of(TENANT)
            await reseal_catalog(catalog, Keyring.parse(f"{new},{old}"))
            async with courier(service, keys=Keyring.parse(new)):
                call = await receiver.called(2)
    assert first != second
    for secret in (first, second):
        assert Webhook(secret).verify(call.body, call.headers)["type"] == "offtake.job.cancelled"


async def test_a_killed_couriers_callback_is_sent_once_its_lease_ends(idle):
    with receiving(SILENT, 204) as receiver:
        job_id = await cancelled(idle, receiver.url)
        async with courier(idle):
            await receiver.called()
            async with courier(idle, clock=lambda: time.time() + 60):
                await callback(idle, job_id, lambda it: it["state"] == "delivered")
        # The first one's late word on its own attempt changed nothing.
        assert await callback(idle, job_id, bool) == {"state": "delivered", "attempts": 2}


async def test_it_backs_off_for_a_day_unless_the_receiver_is_gone(tmp_path):
    now = time.time() + 600
    async with open_service(tmp_path, backoff_seconds=1000) as service:
        with receiving(503) as down, receiving(410) as gone:
            job_id, other = await cancelled(service, down.url), await cancelled(service, gone.url)
            catalog, waits = await service.pipeline.platform.catalogs.of(TENANT), []

            async def settled():
                async with catalog.read() as session:
                    (found,) = await session.callbacks.of_job(job_id)
                return found if found.ended_at or (found.due_at or 0) > now + 100 else None

            async with courier(service, clock=lambda: now):
                while (found := await eventually(settled, timeout=30)).state == "pending":
                    waits.append(found.due_at - now)
                    now = found.due_at
        assert waits[0] <= 1000 < waits[1] <= 2000 < waits[2] <= max(waits) <= 3600
        assert sum(waits[:-1]) < RETRY_SECONDS <= sum(waits)
        assert (await callback(service, job_id, bool))["error"] == "It answered 503."
        assert ((await callback(service, other, bool))["state"], len(gone.calls)) == ("failed", 1)


async def test_a_silent_receiver_holds_up_no_job_and_no_other_receiver(service):
    with receiving(SILENT) as silent, receiving() as healthy:
        for _ in range(12):
            await service.pipeline.publish({"callbackUrl": silent.url})
        await silent.called(8)
        await service.http.finish(job(["t"], callbackUrl=healthy.url))
        await healthy.called()
        assert [call.event["type"] for call in silent.calls] == ["offtake.job.rejected"] * 8


async def test_only_the_address_that_the_guard_allowed_is_dialled(idle):
    async def resolver(host, port):
        return ["127.0.0.1"]

    with receiving() as receiver:
        job_id = await cancelled(idle, receiver.url.replace("127.0.0.1", "hunter2.test"))
        async with courier(idle, lambda tenant: Access(private=False, resolver=resolver)):
            refused = await callback(idle, job_id, lambda it: "error" in it)
        assert "off limits" in refused["error"]
        assert "hunter2" not in refused["error"]
        assert not receiver.calls
        # Only the stub knows this name, so it arrives only if its answer is what was dialled.
        async with courier(
            idle, lambda tenant: Access(resolver=resolver, ambient_credentials=False)
        ):
            assert (await receiver.called()).headers["Host"].startswith("hunter2.test:")


async def test_a_source_and_the_caller_of_its_sync_are_both_told(service):
    with receiving() as owner, receiving() as caller:
        service.declare(callbackUrl="${HOOK}")
        said = await service.offtake("source", "diff", service.folder, HOOK=owner.url)
        assert 'callbackUrl: "********"' in said.stdout
        await service.offtake("source", "apply", service.folder, HOOK=owner.url)
        shown = await service.http.call(200, "GET", "/v1/sources/shop")
        assert shown["source"]["callbackUrl"] == "********"
        await service.sync(callbackUrl=caller.url)
        assert (await owner.called()).body == (await caller.called()).body
        assert owner.calls[0].event["data"]["source"] == "shop"


async def test_a_bad_url_is_refused_and_another_url_is_another_request(idle):
    for url in (
        "hunter2",
        "ftp://a/hunter2",
        "http://me:hunter2@a/",
        "http://a:hunter2",
        "http://a/\r\nhunter2",
        "http://",
    ):
        await idle.http.call(400, "POST", "/v1/jobs", job(["t"], callbackUrl=url))
    assert "hunter2" not in str(idle.http.replies)
    for status, url in (
        (202, "http://a.test/1"),
        (200, "http://a.test/1"),
        (202, "http://a.test/2"),
    ):
        await idle.http.call(status, "POST", "/v1/jobs", job(["t"], callbackUrl=url))
