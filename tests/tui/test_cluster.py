"""The real dashboard, attached to real processes."""

import numpy as np

from kmrt.cli.cluster import LocalCluster
from kmrt.cli.top import cluster_dashboard
from kmrt.tui.view import failures
from kmrt.tui.words import address
from tests.tui.screen import until


async def eventually(pilot, condition):
    while not condition():  # the suite's timeout ends a wait that is in vain
        await pilot.pause(0.05)


async def test_through_a_workers_death_and_a_failover(tmp_path):
    # Uniform rows take hundreds of iterations to settle, so the job lasts until it is cancelled.
    np.save(tmp_path / "[rows].npy", np.random.default_rng(0).random((400_000, 2), np.float32))
    options = ["-k", "100", "--init", "first", "--tol", "0", "--max-iter", "5000", "--pace", "0.2"]
    with LocalCluster(tmp_path / "cluster", masters=2, workers=2) as cluster:
        client = cluster.client(["fit", tmp_path / "[rows].npy", "--out", tmp_path / "out", *options])

        app = cluster_dashboard(cluster.addresses, cluster.key_file)
        async with app.run_test(size=(80, 24)) as pilot:
            await until(app, "ITERATING", "[rows].npy", "2 up")
            await eventually(pilot, lambda: app.view.job.latest and all(each.share for each in app.view.workers))
            cluster.workers[0].kill()
            await until(app, "1 up", "✖ 1 lost", "rows moved from", "100%")
            await pilot.press("q")

        # Leaving did no harm, and a later dashboard is told what it missed.
        app = cluster_dashboard(cluster.addresses, cluster.key_file)
        async with app.run_test(size=(160, 40)) as pilot:
            await until(app, "ITERATING", "1 failure", "centroids")
            assert app.view.job.curve[0].iteration == 1
            leader, standby = sorted(cluster.masters, key=lambda master: master.address != app.view.master)
            before = app.view.job.latest.iteration
            leader.kill()
            await until(app, f"{address(leader.address)} lost", f"{address(standby.address)} leads", "resumed from")
            await eventually(pilot, lambda: app.view.job.latest.iteration > before + 2)
            assert (app.view.job.curve[0].iteration, len(failures(app.view))) == (1, 2)

            await pilot.press("c")
            await until(app, "Cancel this job?")
            await pilot.press("y")
            await until(app, "CANCELLED")
            assert client.wait(30) != 0
            standby.kill()
            await until(app, "MASTER LOST")
