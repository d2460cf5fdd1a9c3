from tests.mirrors.mirrored import land


async def test_a_first_copy_in_parts_passes_the_audit(service, monkeypatch):
    monkeypatch.setattr("offtake.model.parts.AUTO_ROWS", 1)
    await service.apply(land=land())
    job = await service.sync()
    assert [entry["part"] for entry in job["manifest"]["objects"]] == [0, 1]
    assert (job["result"]["rowCount"], sum(it["rowCount"] for it in job["tasks"])) == (2, 2)
    await service.pipeline.story(job["jobId"])
    assert (await service.json("audit"))["findings"] == []
    await service.offtake("verify", service.lake)
