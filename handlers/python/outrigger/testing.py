"""Ask a controller one question, with no socket and no cluster."""

import json
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ._controller import Controller
from ._handler import Handler
from .v1 import handler_pb2 as pb

__all__ = ["ask"]


def ask(
    controller: Controller,
    phase: Literal["prune", "sync", "finalize"],
    parent: Mapping[str, Any],
    related: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
    **flags: Any,
) -> pb.ReconcileResponse:
    """Returns the controller's decision, or raises what its function raised.

    Objects may leave out apiVersion and kind. `flags` are fields of the request, such as orphaning=True.
    """
    request = pb.ReconcileRequest(
        controller=controller.name,
        phase=f"PHASE_{phase.upper()}",
        parent=_message(parent, controller.api_version, controller.kind),
        **flags,
    )
    declared = {relation.name: relation for relation in controller.relations}
    for name, bodies in (related or {}).items():
        if name not in declared:
            raise ValueError(f"controller {controller.name} declares no relation {name!r}")
        items = (_message(body, declared[name].api_version, declared[name].kind) for body in bodies)
        request.related[name].items.extend(sorted(items, key=lambda item: (item.namespace, item.name)))
    handler = Handler([controller])
    if (refusal := handler.refusal(request)) is not None:
        raise ValueError(refusal.message)
    return handler.decide(request, threading.Event())


def _message(body: Mapping[str, Any], api_version: str, kind: str) -> pb.KubeObject:
    metadata = body.get("metadata", {})
    message = pb.KubeObject(
        api_version=api_version,
        kind=kind,
        resource_version=metadata.get("resourceVersion"),
        json=json.dumps(body),
        **{key: metadata.get(key) for key in ("namespace", "name", "uid", "generation")},
        **{key: metadata.get(key) for key in ("labels", "annotations", "finalizers")},
    )
    if "deletionTimestamp" in metadata:
        message.deletion_time.FromJsonString(metadata["deletionTimestamp"])
    return message
