"""The relay decides which rows travel through the master: from the client or a worker, to those that lack them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic

from kmrt.nodes.master.replicas import Replicas, Worker
from kmrt.nodes.protocol.blocks import Blocks, each

BLOCKS_UNDER_WAY = 8  # from being asked for until their workers have them, which bounds the master's memory
COPIES_UNDER_WAY = 3  # no copy starts with so many under way, since tasks and answers queue behind them


@dataclass(slots=True)
class _Transfer(Generic[Worker]):
    source: Worker
    needy: list[Worker]  # their tasks wait for it
    spare: Worker | None  # who keeps another copy


class Relay(Generic[Worker]):
    """It serves one job. Clients and workers are references of one kind, and either may be a block's source."""

    def __init__(self, replicas: Replicas[Worker]) -> None:
        self._replicas = replicas
        self._needs: dict[tuple[Worker, int], None] = {}  # oldest first
        self._asked: dict[int, _Transfer[Worker]] = {}
        self._forwarded: set[tuple[Worker, int]] = set()
        self.starved = False  # a task waits for a block that nobody here can give

    def want(self, worker: Worker, block: int) -> None:
        self._replicas.lacks(worker, block)
        self._needs[worker, block] = None

    def requests(self, client: Worker | None, *, copying: bool) -> Iterator[tuple[Worker, int]]:
        """Yield whom to ask for which block now. Tasks come before copies."""
        self.starved = False
        for worker, block in list(self._needs):
            if transfer := self._asked.get(block):
                transfer.needy.append(worker)
            elif self._under_way >= BLOCKS_UNDER_WAY:
                break
            elif (source := self._source(block, client)) is None:
                self.starved = True
                continue
            else:
                self._asked[block] = transfer = _Transfer(source, [worker], None)
                # The second copy goes with the first, so that its source sends it once.
                transfer.spare = self._replicas.target(block, self._coming()) if copying else None
                yield source, block
            del self._needs[worker, block]
        if copying and self._under_way < COPIES_UNDER_WAY:
            yield from self._copies(client)

    def forward(self, source: Worker, block: int) -> list[Worker]:
        """Return the workers that a block goes on to."""
        if (transfer := self._asked.get(block)) is None or transfer.source != source:
            return []
        targets = self._targets(self._asked.pop(block))
        self._forwarded.update((worker, block) for worker in targets)
        return targets

    def arrived(self, worker: Worker, block: int, kept: bool) -> None:
        self._forwarded.discard((worker, block))
        self._replicas.received(worker, block, kept)

    def refused(self, source: Worker, block: int) -> None:
        if block in self._asked and self._asked[block].source == source:
            self._replicas.lacks(source, block)
            self._needs.update(((worker, block), None) for worker in self._asked.pop(block).needy)

    def forget(self, peer: Worker) -> None:
        """A worker or the client has gone. What it was to give is asked of another."""
        for block, transfer in list(self._asked.items()):
            transfer.needy = [worker for worker in transfer.needy if worker != peer]
            transfer.spare = None if transfer.spare == peer else transfer.spare
            if transfer.source == peer:
                self._needs.update(((worker, block), None) for worker in self._asked.pop(block).needy)
        self._needs = {need: None for need in self._needs if need[0] != peer}
        self._forwarded = {sent for sent in self._forwarded if sent[0] != peer}
        self._replicas.holders.pop(peer, None)

    def drop_needs(self) -> None:
        self._needs.clear()
        self.starved = False

    @property
    def _under_way(self) -> int:
        return len(self._asked) + len({block for _, block in self._forwarded})

    def _source(self, block: int, client: Worker | None) -> Worker | None:
        return self._replicas.source(block, reader=False) or client or self._replicas.source(block, reader=True)

    def _copies(self, client: Worker | None) -> Iterator[tuple[Worker, int]]:
        replicas, coming = self._replicas, self._coming()
        if not all(holder.reported for holder in replicas.holders.values()):
            return  # one that has yet to report may hold the very copies that seem to be missing
        for block in each(replicas.short(coming) & replicas.available):
            if self._under_way >= COPIES_UNDER_WAY:
                return
            if block not in self._asked and (source := self._source(block, client)):
                if (spare := replicas.target(block, self._coming())) is None:
                    continue
                self._asked[block] = _Transfer(source, [], spare)
                yield source, block

    def _targets(self, transfer: _Transfer[Worker]) -> list[Worker]:
        return [worker for worker in dict.fromkeys([*transfer.needy, transfer.spare]) if worker is not None]

    def _coming(self) -> dict[Worker, Blocks]:
        coming: dict[Worker, Blocks] = {}
        asked = ((worker, block) for block, transfer in self._asked.items() for worker in self._targets(transfer))
        for worker, block in [*asked, *self._forwarded]:
            coming[worker] = coming.get(worker, 0) | 1 << block
        return coming
