"""Logins with few rights, and stores with rules of their own."""

import base64
import hashlib
import json
import random
import re

import boto3
import pytest

from offtake.model.errors import NotFound, ReadFailed, WriteFailed
from offtake.store import s3_upload
from offtake.store.location import open_store
from offtake.store.port import read_all, write_all
from tests.cli.commandline import offtake
from tests.cli.conftest import here, shop
from tests.servers.gateway import refusal
from tests.sync.project import Project

__all__ = ["here", "shop"]

LARGE = random.Random(1).randbytes(11 << 20)


@pytest.fixture
def project(tmp_path, bucket):
    project = Project(tmp_path)
    project.out = f"s3://{bucket}/out/lake"
    script = "CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)"
    return project.on_sqlite(script, incremental={"cursor": "id"})


def keys_in(minio, bucket):
    with minio.client() as client:
        return [each["Key"] for each in client.list_objects_v2(Bucket=bucket).get("Contents", [])]


def replace_and_sync(project, bucket):
    out = f"s3://{bucket}/out/daily"
    offtake("run", "job.yaml", "--out", out)
    offtake("run", "--from=shop.db", "--table=orders", "--out", out)
    assert "4 rows of 1 table" in offtake("verify", out).stdout
    assert project.sync()["rowCount"] == 1
    project.sql("INSERT INTO t VALUES (2)")
    assert project.sync()["rowCount"] == 1


async def test_a_missing_key_is_missing_even_where_s3_says_denied(bucket, gateway):
    async with open_store(f"s3://{bucket}") as store:
        await write_all(store, "ab", b"")
        gateway.habit = lambda call: None if "?" in call.path else refusal(403, "AccessDenied")
        with pytest.raises(NotFound):
            await read_all(store, "a")
        with pytest.raises(ReadFailed, match="denied"):
            await read_all(store, "ab")


def test_the_rights_that_the_manual_lists_suffice(shop, project, minio, bucket, monkeypatch):
    objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
    statements = [
        {"Action": objects, "Resource": f"arn:aws:s3:::{bucket}/out/*"},
        {
            "Action": "s3:ListBucket",
            "Resource": f"arn:aws:s3:::{bucket}",
            "Condition": {"StringLike": {"s3:prefix": "out/*"}},
        },
    ]
    # MinIO takes the right to list objects for the right to list uploads, and AWS does not.
    uploads = {"Action": "s3:ListBucketMultipartUploads", "Resource": f"arn:aws:s3:::{bucket}"}
    policy = [*(each | {"Effect": "Allow"} for each in statements), uploads | {"Effect": "Deny"}]
    login = boto3.client("sts").assume_role(
        RoleArn="arn:aws:iam::0:role/writer",
        RoleSessionName="writer",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": policy}),
    )["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", login["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", login["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", login["SessionToken"])
    assert "denied" in offtake("run", "job.yaml", f"--out=s3://{bucket}/other", status=1).stderr
    with minio.client() as client:  # as a killed run leaves it
        client.put_object(Bucket=bucket, Key="out/daily/.offtake-staging/0/a.begun")

    replace_and_sync(project, bucket)

    left = [key for key in keys_in(minio, bucket) if re.search(r"staging|begun|uploads", key)]
    assert left == []


def test_runs_and_syncs_that_end_well_list_no_uploads(shop, project, bucket, gateway):
    replace_and_sync(project, bucket)
    assert [call.path for call in gateway.calls if "uploads" in call.path.partition("?")[2]] == []


def test_a_bucket_with_object_lock(shop, project, minio, bucket):
    locked = f"{bucket}-locked"
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    with minio.client() as client:
        client.create_bucket(Bucket=locked, ObjectLockEnabledForBucket=True)
        client.put_object_lock_configuration(
            Bucket=locked, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
        )
    project.out = f"s3://{locked}/lake"
    replace_and_sync(project, locked)


@pytest.mark.parametrize("data", [b"", b"small", LARGE], ids=["empty", "small", "large"])
async def test_every_write_has_a_checksum_as_amazons_object_lock_requires(bucket, gateway, data):
    async with open_store(f"s3://{bucket}") as store:
        await write_all(store, "a", data)
    puts = [call for call in gateway.calls if call.method == "PUT"]
    assert sum(len(call.body) for call in puts) == len(data)
    for call in puts:
        assert base64.b64decode(call.headers["content-md5"]) == hashlib.md5(call.body).digest()


@pytest.mark.parametrize("answer", [None, refusal(501, "NotImplemented")], ids=["silent", "frank"])
def test_a_store_without_conditional_writes_is_refused_for_a_lake(
    shop, project, minio, bucket, gateway, answer
):
    gateway.habit = lambda call: answer if call.headers.pop("if-none-match", None) else None
    project.sync(status=1)
    assert "does not honour If-None-Match" in project.result.stderr
    assert keys_in(minio, bucket) == []
    offtake("run", "job.yaml", "--out", f"s3://{bucket}/daily")


async def test_no_exclusive_write_is_tried_on_such_a_store(minio, bucket, gateway):
    gateway.habit = lambda call: call.headers.pop("if-none-match", None) and None
    async with open_store(f"s3://{bucket}") as store:
        with pytest.raises(WriteFailed, match="If-None-Match"):
            await write_all(store, "manifest.json", b"{}", exclusive=True)
    assert keys_in(minio, bucket) == []


async def test_r2_takes_24_gib_and_is_named_past_that(bucket, gateway, monkeypatch):
    assert {s3_upload.part_bytes(number) for number in range(1, 5001)} == {5 << 20}

    def as_r2(call):
        sizes = {len(each.body) for each in gateway.calls if "partNumber" in each.path}
        is_completion = call.method == "POST" and "uploadId" in call.path
        return refusal(400, "InvalidPart") if is_completion and max(sizes) > 5 << 20 else None

    gateway.habit = as_r2
    async with open_store(f"s3://{bucket}") as store:
        await write_all(store, "a", LARGE)
        monkeypatch.setattr(s3_upload, "EQUAL_PARTS", 1)
        with pytest.raises(WriteFailed, match="R2 takes only equal parts"):
            await write_all(store, "b", LARGE)


def test_an_archived_object_is_called_that(shop, minio, bucket, gateway):
    offtake("run", "job.yaml", "--out", f"s3://{bucket}/out")
    archived = refusal(403, "InvalidObjectState")
    gateway.habit = lambda call: archived if call.path.endswith("/orders.ndjson") else None
    source = f"--from=s3://{bucket}/out/shop/orders.ndjson"
    for command in (["verify", f"s3://{bucket}/out"], ["run", source]):
        said = offtake(*command, status=1).stderr
        assert "orders.ndjson" in said
        assert "Restore it" in said


async def test_a_listing_that_stops_part_way_is_not_taken_for_whole(bucket, gateway):
    page = b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"
    gateway.habit = lambda call: (200, page)
    async with open_store(f"s3://{bucket}") as store:
        with pytest.raises(ReadFailed, match="stops part way"):
            await store.keys("")
