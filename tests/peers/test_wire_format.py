"""Messages keep their released names, and tolerate what a later release may send."""

import json

from nccl_exporter.diagnosis.peer_evidence import NormalReading, PeerEvidence
from nccl_exporter.diagnosis.suspicion import LinkEnd
from nccl_exporter.model.findings import REASONS, Reason
from nccl_exporter.peers.evidence import from_wire, to_wire
from nccl_exporter.peers.signed_channel import decode

CARD = {"node": "n", "zone": "", "boot": "b", "port": 1}
SLOW = ["slow", "gpu0", True, 64, ""]


def read(**fields):
    return decode(json.dumps(fields).encode())


def test_a_peer_that_names_no_protocol_has_the_first():
    offer = read(
        type="offer", card=CARD, wish={"partners": [], "inside": 1, "outside": 2}, wants_news=True
    )
    assert (offer.info.protocol, offer.preference.outside, offer.wants_evidence) == (1, 2, True)


def test_unknown_values_are_read_as_cautious_ones():
    assert read(type="reply", card=CARD, decline="on_holiday").decline == "busy"
    news = {"own_faults": [["melted", *SLOW[1:]], SLOW], "more": 1}
    report = read(type="report", result="exploded", suspect_links=False, news=news)
    assert report.result == "error"
    assert LinkEnd(*SLOW) in from_wire(report.evidence, 0).own_faults


def test_a_new_reason_goes_only_to_peers_that_know_it(monkeypatch):
    monkeypatch.setitem(REASONS, "melted", Reason(protocol=2))
    ends = (LinkEnd(*SLOW), LinkEnd("melted", "gpu0"))
    normal = tuple(NormalReading(end, 1, 1) for end in ends)
    own = PeerEvidence(own_faults=ends, zone_faults=ends, normal_readings=normal, heard=5)
    assert from_wire(to_wire(own, 2, 5), 5) == own
    known = PeerEvidence(
        own_faults=ends[:1], zone_faults=ends[:1], normal_readings=normal[:1], heard=5
    )
    assert from_wire(to_wire(own, 1, 5), 5) == known
