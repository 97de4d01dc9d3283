"""Kubernetes: a Job for each worker. The script holds the ticket, so it travels in a Secret."""

import base64
import hashlib
import json
import math
import os
import secrets
from collections.abc import Collection
from typing import Any

from workyard.factory.backends.base import BatchBackend, BatchError, Status, tail
from workyard.factory.script import Launch, Node
from workyard.factory.sizes import JobShape
from workyard.model.errors import BadInput

_LABEL = "workyard/factory"
_MOUNT = "/etc/workyard"


class Kubernetes(BatchBackend):
    programs = ("kubectl",)
    most_at_once = 100
    ships = "never"
    enlarges = ("memory", "disk")

    def check(self) -> None:
        super().check()
        for directive in self.settings.directives:
            _pod_fields(directive)

    def node(self) -> Node:
        theirs = [_pod_fields(directive).get("container", {}) for directive in self.settings.directives]
        # The worker reads its cgroup, which holds these two.
        resized = any("resources" in fields for fields in theirs)
        measured = ("cores", "memory") * resized + ("gpus",) * ("/gpu" in json.dumps(theirs))
        return Node("$WORKYARD_JOB", measured=measured, shows_all_gpus=True)

    def describe(self, request: JobShape, number: int, launch: Launch) -> str:
        job = self._job(request, f"{self.name}-0", f"{self.name}-script")
        return f"{json.dumps(job, indent=2)}\n\n# job.sh, in the Secret:\n{self.body(request, launch)}"

    def submit(self, request: JobShape, number: int, launch: Launch) -> list[str]:
        script = os.fsencode(self.body(request, launch))
        secret = f"{self.name}-{hashlib.sha256(script).hexdigest()[:12]}"
        names = [f"{self.name}-{secrets.token_hex(4)}" for _ in range(number)]
        # First, so that no Job is made without it. A client-side `apply` would copy the Secret into an
        # annotation, which anyone who may describe it can read.
        data = {"job.sh": base64.b64encode(script).decode()}
        document = {"apiVersion": "v1", "kind": "Secret", "metadata": self._metadata(secret), "data": data}
        self._kubectl("apply", "--server-side", "--filename=-", stdin=json.dumps(document))
        jobs = {
            "apiVersion": "v1",
            "kind": "List",
            "items": [self._job(request, job, secret) for job in names],
        }
        self._kubectl("create", "--filename=-", stdin=json.dumps(jobs))
        return names

    def _metadata(self, name: str) -> dict[str, Any]:
        return {"name": name, "labels": {_LABEL: self.name}}

    def _job(self, request: JobShape, name: str, secret: str) -> dict[str, Any]:
        size = request.size
        limits = {
            "cpu": size.cores,
            "memory": size.memory_mb and f"{size.memory_mb}Mi",
            "ephemeral-storage": size.disk_mb and f"{size.disk_mb}Mi",
            "nvidia.com/gpu": size.gpus,
        }
        container = {
            "name": "worker",
            "image": self.settings.image,
            "command": [self.shell, f"{_MOUNT}/job.sh"],
            "env": [{"name": "WORKYARD_JOB", "value": name}],
            "resources": {"limits": {key: str(amount) for key, amount in limits.items() if amount}},
            "volumeMounts": [{"name": "workyard", "mountPath": _MOUNT, "readOnly": True}],
        }
        pod: dict[str, Any] = {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "containers": [container],
            "volumes": [{"name": "workyard", "secret": {"secretName": secret}}],
        }
        if request.time_s < math.inf:
            pod["activeDeadlineSeconds"] = math.ceil(request.time_s)
        for extra in map(_pod_fields, self.settings.directives):
            _merge(container, extra.pop("container", {}))
            _merge(pod, extra)
        template = {"metadata": {"labels": {_LABEL: self.name}}, "spec": pod}
        spec = {"backoffLimit": 0, "ttlSecondsAfterFinished": 3600, "template": template}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": self._metadata(name), "spec": spec}

    def query(self) -> dict[str, Status]:
        answer = self._kubectl("get", "jobs,pods", self._selector(), "--output=json")
        try:
            items = json.loads(answer)["items"]
        except (ValueError, KeyError):
            raise BatchError(f"kubectl did not print a list of jobs:\n{tail(answer)}") from None
        pods = {it["metadata"]["labels"].get("job-name"): it["status"] for it in items if it["kind"] == "Pod"}
        jobs = {it["metadata"]["name"]: it["status"] for it in items if it["kind"] == "Job"}
        return {name: _status(job, pods.get(name)) for name, job in jobs.items() if not job.get("succeeded")}

    def cancel(self, jobs: Collection[str]) -> None:
        self._kubectl("delete", "jobs", "--ignore-not-found", "--wait=false", *jobs)

    def cancel_all(self, known: Collection[str]) -> None:
        self._kubectl("delete", "jobs,secrets", "--wait=false", self._selector())

    def log(self, job: str) -> str:
        try:
            return tail(self._kubectl("logs", f"--selector=job-name={job}", "--tail=20"))
        except BatchError:
            return ""

    def _selector(self) -> str:
        return f"--selector={_LABEL}={self.name}"

    def _kubectl(self, *words: str, stdin: str = "") -> str:
        namespace = [f"--namespace={self.settings.namespace}"] if self.settings.namespace else []
        return self.call(["kubectl", *namespace, *words], stdin)


def _pod_fields(directive: str) -> dict[str, Any]:
    try:
        fields = json.loads(directive)
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or not isinstance(fields.get("container", {}), dict):
        raise BadInput(
            f"the directive {directive!r} is not a JSON object",
            hint='give fields of the pod on one line, such as {"nodeSelector": {"pool": "batch"}}',
        )
    return fields


def _merge(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    for key, value in theirs.items():
        if isinstance(value, dict) and isinstance(ours.get(key), dict):
            _merge(ours[key], value)
        elif isinstance(value, list) and isinstance(ours.get(key), list):
            ours[key] += value
        else:
            ours[key] = value


def _status(job: dict[str, Any], pod: dict[str, Any] | None) -> Status:
    states = [container["state"] for container in (pod or {}).get("containerStatuses", [])]
    # The pod's own reason, such as Evicted, explains more than its container's.
    notes = [pod] if pod and pod.get("reason") else []
    notes += [state.get("waiting") or state.get("terminated") or {} for state in states]
    notes += [each for each in (pod or {}).get("conditions", []) if each["status"] == "False"]
    reason = ": ".join(filter(None, map(notes[0].get, ("reason", "message")))) if notes else ""
    if job.get("failed") or reason.startswith(("InvalidImageName", "ImagePullBackOff", "CreateContainer")):
        return Status("failed", reason)
    if pod is None:
        return Status("queued", "no pod yet (`kubectl describe job` shows quota errors)")
    return Status("queued", reason) if pod.get("phase") == "Pending" else Status("running")
