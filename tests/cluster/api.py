"""The HTTP API, as the tests of whole processes use it."""

import json

import httpx

from tests.cluster.process import PATIENCE
from tests.servers.ports import HOST
from tests.waiting import eventually


class Api:
    def __init__(self, port, token):
        self.url = f"http://{HOST}:{port}"
        self._client = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=PATIENCE,
            trust_env=False,
        )

    def close(self):
        self._client.close()

    def request(self, method, path, body=None):
        return self._client.request(method, path, json=body)

    def call(self, method, path, body=None):
        reply = self.request(method, path, body)
        assert reply.is_success, reply.text
        return reply

    def connect(self, connection):
        self.call("POST", "/v1/connections", connection)

    def submit(self, request):
        return self.call("POST", "/v1/jobs", request).json()["jobId"]

    def job(self, job_id, wait=0):
        return self.call("GET", f"/v1/jobs/{job_id}?wait={wait}").json()

    async def outcome(self, job_id):
        def ended():
            job = self.job(job_id, wait=1)
            return "finishedAt" in job and job["finishedAt"] and job

        return await eventually(ended, PATIENCE)

    def read(self, job_id, path):
        return self.call("GET", f"/v1/jobs/{job_id}/result/{path}").content

    def ids(self, job_id):
        """The `id` of every row, in order, for each table of a completed job."""
        return {
            entry["table"]: sorted(
                json.loads(line)["id"] for line in self.read(job_id, entry["path"]).splitlines()
            )
            for entry in self.job(job_id)["manifest"]["objects"]
        }
