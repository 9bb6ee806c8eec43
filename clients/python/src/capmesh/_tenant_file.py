"""Turns a tenant file's contents into an ApplyRequest. What its names and values mean is for the mesh to judge.

The file has the request's own shape, but for a few shorthands, so the protos' descriptors lead the way.
"""

import json
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from google.protobuf import json_format

from ._types import Json
from .registry.v1.access_pb2 import ApplyRequest

#: Messages of one field, which the file leaves out.
WRAPPERS = {"Names", "Rules", "Costs", "Budgets", "Webhooks"}
#: Fields that the file writes in another way, or not at all.
NOT_IN_FILES = {"prune", "dry_run", "redact_patterns", "config_json"}
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def apply_request(tenant: Mapping[str, Any]) -> ApplyRequest:
    """Raises ValueError for a shape that no tenant file has."""
    try:
        return json_format.ParseDict(_message(tenant, ApplyRequest.DESCRIPTOR, ""), ApplyRequest())
    except json_format.ParseError as error:
        raise ValueError(f"not a tenant file: {error}") from None


def _message(value: Any, kind: Any, path: str) -> Any:
    if kind.name == "Duration":
        return _duration(value, path)
    if kind.name in WRAPPERS:
        return {kind.fields[0].name: _field(value, kind.fields[0], path)}
    given = dict(_mapping({} if value is None else value, path))
    made = _shorthands(given, kind.name, path)
    for key, each in given.items():
        field = kind.fields_by_name.get("config_json" if key == "config" else key)
        if field is None or key in NOT_IN_FILES:
            raise ValueError(f"{path}/{key}: unknown key")
        if each is None:
            # Read as omitted, a list that has lost its last item would keep every grant.
            raise ValueError(f"{path}/{key}: has no value; give it one, or remove the key to leave it as it is")
        made[field.name] = _field(each, field, f"{path}/{key}")
    return made


def _field(value: Any, field: Any, path: str) -> Any:
    def one(each: Any, kind: Any, at: str) -> Any:
        if field.name == "config_json":
            return json.dumps(dict(_mapping(each, at)))
        return _message(each, kind, at) if kind else each

    kind = field.message_type
    if kind and kind.GetOptions().map_entry:
        kind = kind.fields_by_name["value"].message_type
        return {key: one(each, kind, f"{path}/{key}") for key, each in _mapping(value, path).items()}
    if field.is_repeated:
        return [one(each, kind, f"{path}/{index}") for index, each in enumerate(_list(value, path))]
    return one(value, kind, path)


def _shorthands(given: Json, kind: str, path: str) -> Json:
    """Rewrites `given` in place, and gives the fields that need no more work."""
    if kind == "SubjectSpec" and "role" in given:
        if "roles" in given:
            raise ValueError(f"{path}: write `role` or `roles`, not both")
        given["roles"] = [given.pop("role")]
    if kind == "Budget" and "credits" not in given:
        raise ValueError(f"{path}/credits: is required")
    if kind != "Rule":
        return {}
    if "roles" in given and not given["roles"]:
        raise ValueError(f"{path}/roles: names no role; remove the key for a rule that holds for everyone")
    # JSON is CEL too.
    pinned = _mapping(given.get("set", {}), f"{path}/set")
    given["set"] = {name: each if isinstance(each, str) else json.dumps(each) for name, each in pinned.items()}
    masks = _list(given.get("redact", []), f"{path}/redact")
    patterns = [mask for mask in masks if isinstance(mask, Mapping) and mask.keys() == {"pattern"}]
    given["redact"] = [mask for mask in masks if mask not in patterns]
    return {"redact_patterns": [mask["pattern"] for mask in patterns]}


def _duration(value: Any, path: str) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.0f}s"
    if not isinstance(value, str) or not (parts := re.fullmatch(r"(\d+) ?([smhdw])", value)):
        raise ValueError(f"{path}: must be a timedelta, or a duration such as 7d or 12h")
    return f"{int(parts[1]) * SECONDS[parts[2]]}s"


def _mapping(value: Any, path: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{path or 'the tenant'}: must be a mapping")
    return value


def _list(value: Any, path: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"{path}: must be a list")
    return list(value)
