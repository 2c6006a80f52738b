"""An estimator's parameters say where its jobs run."""

import os
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import ThreadpoolController

from kmrt.algorithms.backends.devices import check_device
from kmrt.errors import InputError
from kmrt.estimator.parameters import whole_number
from kmrt.nodes.deploy.placement import Placement, WorkerGroup
from kmrt.nodes.deploy.resources import allowed_cpus

_OPENMP = ThreadpoolController().select(user_api="openmp").lib_controllers  # scikit-learn's is loaded by now


class PlacementMixin:
    """It turns the parameters that change no result into a `Placement`."""

    threads: int | None
    workers: int | None
    master: str | Sequence[str] | None
    device: str
    checkpoint_dir: str | os.PathLike[str] | None

    def _threads(self) -> int:
        """Keep to OpenMP's limit by default: with it, joblib and threadpoolctl stop parallel fits from crowding."""
        if self.threads is None:
            return int(min([allowed_cpus(), *(library.num_threads for library in _OPENMP)]))
        return whole_number(self.threads, "threads")

    def _fit_placement(self, group: WorkerGroup | None) -> Placement:
        masters = self.master.split(",") if isinstance(self.master, str) else self.master or ()
        journal = None if self.checkpoint_dir is None else Path(self.checkpoint_dir) / "journal"
        return self._placement(group, self.device, tuple(address.strip() for address in masters), journal)

    def _predict_placement(self, group: WorkerGroup | None) -> Placement:
        """A model may be unpickled far from its cluster and its GPU, and its labels are the same without them."""
        try:
            check_device(self.device, here=group is None)
        except InputError:
            return self._placement(group, "cpu")
        return self._placement(group, self.device)

    def _placement(
        self, group: WorkerGroup | None, device: str, masters: Sequence[str] = (), journal: Path | None = None
    ) -> Placement:
        return Placement(
            threads=None if self.threads is None and (masters or self.workers or group) else self._threads(),
            workers=whole_number(self.workers or 0, "workers", least=0),
            masters=masters,
            group=group,
            device=device,
            journal=journal,
        )
