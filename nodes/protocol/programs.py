"""Programs, passes and states travel as plain data and their code never does, so a node checks that it has the same."""

from typing import Any, TypeVar

import msgspec

from kmrt.algorithms.program import PASSES, PROGRAMS, Pass, Program, Registry
from kmrt.errors import InputError
from kmrt.nodes.protocol.messages import PassBroadcast
from kmrt.nodes.protocol.records import Job

Value = TypeVar("Value")

_ADVICE = "Install the same code on every machine, and restart its masters and workers"


class MismatchError(InputError):
    """A node would compute another answer than the job's client."""


def program_of(job: Job, node: str = "this node") -> Program[Any]:
    """Return the job's program, unless `node` has another version of it than the client that took the fingerprint."""
    if isinstance(job.program, Program):
        return job.program
    kind = _find(PROGRAMS, job.program_name, node)
    if job.fingerprint is not None and job.fingerprint.version != kind.version:
        raise MismatchError(
            f"{node} has version {kind.version} of {kind.__name__}, "
            f"but the job was submitted with version {job.fingerprint.version}. {_ADVICE}"
        )
    return rebuild(job.program, kind, node)


def pass_of(broadcast: PassBroadcast, node: str) -> Pass[Any]:
    if isinstance(broadcast.work, Pass):
        return broadcast.work
    return rebuild(broadcast.work, _find(PASSES, broadcast.pass_name, node), node)


def rebuild(plain: object, kind: type[Value], node: str) -> Value:
    """Records forbid unknown fields, since ignoring one would change the answer."""
    try:
        return msgspec.convert(plain, kind)
    except msgspec.ValidationError as error:
        raise MismatchError(f"{node} has another definition of {kind.__name__}: {error}. {_ADVICE}") from None


def _find(registry: Registry[Value], name: str, node: str) -> type[Value]:
    if (kind := registry.find(name)) is None:
        raise MismatchError(f"{name} is unknown to {node}: start it with the module that defines it in KMRT_PROGRAMS")
    return kind
