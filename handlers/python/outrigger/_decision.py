import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Literal

from ._request import Object
from ._wire import duration, optional_duration, valid_text
from .v1 import handler_pb2 as pb


class Decision:
    """Collects a handler's answer. An untouched one creates and deletes nothing."""

    def __init__(self, finalizers: Iterable[str]) -> None:
        self._out = pb.ReconcileResponse()
        self._finalizers = list(finalizers)
        self._broken: Exception | None = None

    def apply(self, relation: str, name: str, body: Mapping[str, Any]) -> None:
        """Creates or updates a child. For sync and finalize.

        `body` holds all the fields that the controller owns. The shim fills in apiVersion, kind, the link to
        the parent and, unless `body` has one, metadata.namespace.
        """
        with self._encoding(f"apply {relation} {name!r}"):
            named = {**body, "metadata": {**(body.get("metadata") or {}), "name": name}}
            self._out.applies.append(pb.Apply(relation=relation, json=_encode(named)))

    def delete(
        self,
        children: Iterable[Object],
        *,
        wave: int = 0,
        after: timedelta | None = None,
        wait_for_dependents: bool = False,
    ) -> None:
        """Asks for children from Request.related to be deleted. For prune and finalize.

        A wave starts when all lower ones are gone. `after` is a grace period, counted from when the wave starts:
        it outlives restarts, and a later decision that leaves the child out cancels it. With
        `wait_for_dependents` a child counts as gone only when its own dependents are.
        """
        with self._encoding("delete"):
            delay = optional_duration(after)
            for child in children:
                if not isinstance(child, Object) or not child._relation:
                    raise TypeError("children must be a list of objects from Request.related")
                self._out.deletions.add(
                    relation=child._relation,
                    namespace=child.namespace,
                    name=child.name,
                    wave=wave,
                    delay=delay,
                    wait_for_dependents=wait_for_dependents,
                )

    def release(self) -> None:
        """Removes all the controller's finalizers once this decision's deletions are complete. For finalize."""
        for name in self._finalizers:
            self.remove_finalizer(name)

    def add_finalizer(self, name: str) -> None:
        """Adds a declared finalizer before anything else is written. For sync."""
        self._out.finalizers.add.append(name)

    def remove_finalizer(self, name: str) -> None:
        """Removes one declared finalizer after everything else. For sync and finalize."""
        self._out.finalizers.remove.append(name)

    def patch_parent(self, patch: Mapping[str, Any]) -> None:
        """Sets the JSON merge patch of the parent's labels, annotations or spec. For sync and finalize."""
        with self._encoding("parent patch"):
            self._out.parent_patch_json = _encode({**patch})

    def set_status(self, status: Mapping[str, Any]) -> None:
        """Sets all the status fields that the controller owns: one left out is removed. For sync and finalize."""
        with self._encoding("status"):
            self._out.status_json = _encode({**status})

    def set_condition(
        self, type: str, status: Literal["True", "False", "Unknown"], reason: str, message: str = ""
    ) -> None:
        """Merges a condition into the status by its type. For sync and finalize."""
        self._out.conditions.add(type=type, status=status, reason=reason, message=valid_text(message))

    def event(self, reason: str, message: str) -> None:
        """Records a Normal Event on the parent. `reason` is one CamelCase word."""
        self._out.events.add(reason=reason, message=valid_text(message))

    def warn(self, reason: str, message: str) -> None:
        """Records a Warning Event on the parent."""
        self._out.events.add(reason=reason, message=valid_text(message), warning=True)

    def requeue_after(self, delay: timedelta) -> None:
        """Asks for this phase again after `delay`, even when nothing changed."""
        self._out.requeue_after.CopyFrom(duration(delay))

    def retry(self) -> None:
        """Has the decision carried out, and the phase asked again with backoff."""
        self._out.retry = True

    def set_reason(self, reason: str) -> None:
        """Gives one line on why, for whoever debugs this decision or waits for its deletion."""
        self._out.reason = valid_text(reason)

    @contextmanager
    def _encoding(self, what: str) -> Iterator[None]:
        """Fails the request even if the handler swallows the error: half a decision could release too soon."""
        try:
            yield
        except Exception as error:
            self._broken = ValueError(f"{what}: {error}")
            raise self._broken from error

    def _finish(self) -> pb.ReconcileResponse:
        if self._broken:
            raise self._broken
        return self._out


def _encode(value: dict[str, Any]) -> str:
    return json.dumps(value, allow_nan=False, separators=(",", ":"))
