"""A server's own words reach a terminal, without our secrets, and nowhere else."""

import json
import logging
import os
import pickle
import pty
from contextlib import suppress

import pytest

import offtake
from offtake.model.report import ErrorInfo
from offtake.testing.client import job
from tests.cli import commandline
from tests.rest.api import Answer, connection, items

WORDS = "sort must be one of created, updated"
KEYS = {
    "auth": {"type": "basic", "username": "reader", "password": "s3cret/é+1"},
    "defaults": {"headers": {"X-Other": "Token s3cret-2"}, "query": {"key": "s3cret 3&"}},
    "params": {"pin": 471147114711},
}
FETCH = {"method": "POST", "path": "/?sig=s3cret-4", "body": {"pin": "{{ params.pin }}"}}
FETCH["body"] |= {"login": {"api_key": "s3cret-5"}}


def echo(status):
    def answer(asked):
        heard = [asked.target, asked.query, asked.json, asked.headers["X-Other"][6:], "s3cret/é+1"]
        body = {"error": f"{WORDS}\x1b[2J", "heard": [*heard, asked.headers["Authorization"][6:]]}
        return Answer(json.dumps(body).replace("/", "\\/").encode(), status)

    return answer


def test_a_preview_shows_them_only_on_a_terminal(api, tmp_path):
    api.answer = echo(422)
    file = tmp_path / "job.json"
    file.write_text(
        json.dumps({"connections": [connection(api.url, FETCH, **KEYS)]} | job("items"))
    )
    assert WORDS not in commandline.offtake("preview", file, status=1).output
    ours, theirs = pty.openpty()
    with commandline.started("preview", file, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that it is closed
            while piece := os.read(ours, 4096):
                shown += piece
        os.close(ours)
        assert process.wait(60) == 1
    assert f'The server said: {{"error":"{WORDS}'.encode() in shown
    assert b"s3cret" not in shown
    assert b"\x1b[2J" not in shown


@pytest.mark.parametrize("status", [200, 401, 422, 503])
async def test_they_are_masked_and_stay_out_of_messages_and_logs(api, caplog, status):
    caplog.set_level(logging.DEBUG)
    api.answer = echo(status)
    with pytest.raises(offtake.Failed) as caught:
        await api.ids(FETCH, **KEYS)
    error = caught.value
    assert WORDS in error.quote
    assert WORDS not in f"{error} {error!r} {ErrorInfo.of(error)} {caplog.text}"
    for secret in ("s3cret", "47114711", api.asked[0].headers["Authorization"][6:]):
        assert secret.encode() not in pickle.dumps(error)


async def test_tokens_that_the_server_granted_are_masked_too(api, other):
    other.script({"access_token": "s3cret-access", "refresh_token": "s3cret-new", "expires_in": 0})
    auth = {"type": "oauth2", "grant": "refresh_token", "refreshToken": "r0", "tokenUrl": other.url}
    api.script(Answer({"message": "s3cret-access lacks a scope"}, 403), items(1))
    with pytest.raises(offtake.Failed) as caught:
        await api.ids(auth=auth)
    assert caught.value.quote == '{"message":"******** lacks a scope"}'
    other.script(Answer({"error": "invalid_grant", "why": "s3cret-new is revoked"}, 400))
    with pytest.raises(offtake.Failed) as caught:
        await api.ids(auth=auth)
    assert caught.value.quote == '{"error":"invalid_grant","why":"******** is revoked"}'
