"""Write an Outrigger handler: declare a Controller, give it functions, and pass it to main.

The functions are plain, blocking ones. Each call has a thread to itself.
"""

from ._controller import Controller, Finalizer
from ._decision import Decision
from ._handler import PermanentError
from ._main import main
from ._relation import (
    AllLink,
    FieldLink,
    LabelLink,
    NamedByLink,
    OwnerLink,
    Relation,
    Role,
    TrackedLink,
    owned,
    tracked,
)
from ._request import Cancelled, Object, Request

__all__ = [
    "AllLink",
    "Cancelled",
    "Controller",
    "Decision",
    "FieldLink",
    "Finalizer",
    "LabelLink",
    "NamedByLink",
    "Object",
    "OwnerLink",
    "PermanentError",
    "Relation",
    "Request",
    "Role",
    "TrackedLink",
    "main",
    "owned",
    "tracked",
]
