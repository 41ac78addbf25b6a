import json
import threading
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from functools import cached_property
from typing import Any

from .v1 import handler_pb2 as pb


class Cancelled(BaseException):
    """The shim no longer wants an answer. Like KeyboardInterrupt, it passes through `except Exception`."""


class Object:
    """A Kubernetes object."""

    def __init__(self, message: pb.KubeObject, relation: str = "") -> None:
        self.api_version: str = message.api_version
        self.kind: str = message.kind
        self.namespace: str = message.namespace
        self.name: str = message.name
        self.uid: str = message.uid
        self.resource_version: str = message.resource_version
        self.generation: int = message.generation
        self.labels: dict[str, str] = dict(message.labels)
        self.annotations: dict[str, str] = dict(message.annotations)
        self.finalizers: list[str] = list(message.finalizers)
        self.deletion_time: datetime | None = None
        if message.HasField("deletion_time"):
            self.deletion_time = message.deletion_time.ToDatetime(timezone.utc)
        self._message = message
        self._relation = relation

    @property
    def deleting(self) -> bool:
        return self.deletion_time is not None

    @cached_property
    def body(self) -> dict[str, Any]:
        """The whole object, less managedFields and kubectl's last-applied annotation."""
        body: dict[str, Any] = json.loads(self._message.json or "{}")
        return body

    @property
    def spec(self) -> dict[str, Any]:
        """Empty when the object has none."""
        return self.body.get("spec") or {}

    @property
    def status(self) -> dict[str, Any]:
        """Empty when the object has none."""
        return self.body.get("status") or {}

    def __repr__(self) -> str:
        # Never the body: it may be a Secret's.
        return f"<{self.kind} {self.namespace}/{self.name}>"


class Request:
    """What the shim shows a handler."""

    def __init__(self, message: pb.ReconcileRequest, relations: Iterable[str], cancelled: threading.Event) -> None:
        self.parent = Object(message.parent)
        self.triggers: Sequence[pb.Trigger] = list(message.triggers)
        """The latest causes, for logs. Decide from the objects alone."""
        self.attempt: int = message.attempt
        """This phase's failures in a row; last_error is the latest of them."""
        self.last_error: str = message.last_error
        self.dry_run: bool = message.dry_run
        """The decision will be shown and not carried out."""
        self.orphaning: bool = message.orphaning
        """In finalize: the user wants everything kept, outside resources too."""
        self.namespace_terminating: bool = message.namespace_terminating
        """In finalize: nothing can be created in the parent's namespace, and a missing input will not come back."""
        self.unprotected: bool = message.unprotected
        """In finalize: the parent went before its finalizer took hold. Only deletions without a delay happen."""
        self._related = {name: [Object(item, name) for item in message.related[name].items] for name in relations}
        self._cancelled = cancelled

    def related(self, relation: str) -> list[Object]:
        """A relation's objects, sorted by namespace and name. A misspelt name raises, lest it read as "none"."""
        if relation not in self._related:
            raise ValueError(f"relation {relation!r} is not declared")
        return list(self._related[relation])

    def find(self, relation: str, name: str) -> Object | None:
        """The relation's first object of that name."""
        return next((found for found in self.related(relation) if found.name == name), None)

    def sleep(self, seconds: float) -> None:
        """Waits, and raises Cancelled as soon as the call is cancelled or past its deadline.

        A thread cannot be interrupted, so long work should call sleep(0) between its steps.
        """
        if self._cancelled.wait(seconds):
            raise Cancelled
