import pytest

from kmrt.actors.system import Ref
from kmrt.nodes.protocol.heartbeat import Heartbeat
from kmrt.nodes.protocol.liveness import BEAT_S, REDIAL_S, SILENCE_S, Failover, Liveness


def test_silence_is_suspected_by_a_deadline():
    liveness = Liveness(0.0)
    liveness.heard("peer", 0.0)
    ticks = [tick * BEAT_S for tick in range(1, 20)]
    assert next(now_s for now_s in ticks if liveness.suspects(now_s)) == SILENCE_S + BEAT_S


@pytest.mark.parametrize(
    ("carries_status", "period_ticks", "traffic", "beats"),
    [(False, 1, "..m.mm..", "BB-B--BB"), (False, 2, "....m...", "-B-B--B-"), (True, 1, "mmmmmm.m", "B---B-B-")],
)
def test_a_beat_goes_when_its_link_has_been_quiet_or_its_news_is_old(carries_status, period_ticks, traffic, beats):
    link, heartbeat, sent = Ref(), Heartbeat(carries_status=carries_status), []
    for tick in traffic:
        link.told = tick == "m"
        sent.append("-")
        heartbeat.tick(link, period_ticks, lambda: sent.__setitem__(-1, "B"))
    assert "".join(sent) == beats


def test_a_node_does_not_blame_its_peers_for_its_own_pause():
    liveness = Liveness(0.0)
    liveness.heard("peer", 0.0)
    assert liveness.suspects(60.0) == []


def test_masters_are_tried_in_rank_order_with_a_pause_after_each_round():
    failover = Failover(["a", "b", "c"])
    assert [(failover.move_on(), failover.address) for _ in range(3)] == [(0, "b"), (0, "c"), (REDIAL_S, "a")]
    failover.move_on("c")
    assert failover.address == "c"
