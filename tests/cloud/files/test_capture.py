import struct
import warnings

import numpy as np
import pytest

import streamgrid as sg
from tests.cloud.lidar.captures import (
    COOKED,
    COOKED2,
    EPOCH,
    ETHERNET,
    RAW,
    block,
    framed,
    ip_packets,
    metadata,
    pcap,
    pcapng,
    sent,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SENT = sent()
PAYLOADS = [payload for _, payload in SENT]


@pytest.fixture
def read(tmp_path):
    """The times and the payloads that the reader finds in some bytes."""

    def datagrams(content, **options):
        (tmp_path / "scan.pcap").write_bytes(content)
        found = sg.read_frames(tmp_path / "scan.pcap", **options)[0].recording.datagrams
        return [time - EPOCH for time, _ in found], [payload for _, payload in found]

    return datagrams


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("nano", [False, True])
def test_byte_orders_and_times(read, order, nano):
    times, payloads = read(pcap(ip_packets(SENT), order, nano))
    assert payloads == PAYLOADS
    assert times == [time if nano else time // 1000 * 1000 for time, _ in SENT]


@pytest.mark.parametrize(
    ("link", "vlans"),
    [(ETHERNET, 1), (ETHERNET, 2), (COOKED, 0), (COOKED, 1), (COOKED2, 0), (COOKED2, 1), (RAW, 0)],
)
def test_links(read, link, vlans):
    assert read(pcap(ip_packets(SENT), link=link, vlans=vlans))[1] == PAYLOADS


def test_each_interface_and_section_of_a_pcapng_has_its_own_link_and_clock(read):
    packets = ip_packets(SENT)
    first = pcapng(packets[:6], "<", [(COOKED, 6), (ETHERNET, 9)])
    times, payloads = read(first + pcapng(packets[6:], ">", [(RAW, 9)]))
    assert payloads == PAYLOADS
    assert times == [t // 1000 * 1000 if n in (0, 2, 4) else t for n, (t, _) in enumerate(SENT)]


def test_simple_packet_blocks(read):
    frames = (framed(packet) for _, packet in ip_packets(SENT))
    blocks = b"".join(block(3, struct.pack("<I", len(frame)) + frame) for frame in frames)
    assert read(pcapng([]) + blocks)[1] == PAYLOADS


def test_fragments_in_any_order(read):
    packets = ip_packets(SENT, mtu=500)
    assert read(pcap(packets))[1] == PAYLOADS
    # Each datagram's three pieces are reversed, and begin before the one before has ended.
    mixed = sorted(range(len(packets)), key=lambda n: n // 3 - 0.6 * (n % 3))
    assert read(pcap([packets[n] for n in mixed]))[1] == PAYLOADS


def test_a_lost_fragment_costs_its_packet_though_its_number_comes_again(read):
    packets = ip_packets(SENT[:5], mtu=500)[1:]
    later = ip_packets([(time + 100 * 10**9, payload) for time, payload in SENT[5:]], mtu=500)
    with pytest.warns(UserWarning, match="left out 1 packets that lack some of their IP fragments"):
        assert read(pcap(packets + later))[1] == PAYLOADS[1:]


def test_other_traffic_is_passed_over(read):
    # One of these has an Ouster's size by chance. A VLP-16 overstates its position packets.
    chatter = ip_packets([(0, bytes(size)) for size in (1280, 900, 900)], host=7, port=443)
    ((_, position),) = ip_packets([(0, bytes(1206))], port=8308)
    assert (
        read(pcap([*chatter, (0, position[:540]), (0, b"\x60" * 60), *ip_packets(SENT)]))[1]
        == PAYLOADS
    )


@pytest.mark.parametrize("form", [pcap, pcapng])
def test_a_file_cut_at_any_byte_says_so_and_keeps_what_is_whole(read, form):
    packets = ip_packets(SENT[:2])
    content = form(packets)
    # Where the statistics that close a pcapng begin, each packet has ended.
    ends = [len(form(packets[:n])) - 24 * (form is pcapng) for n in range(3)]
    near = {end + step for end in (0, *ends[:2]) for step in range(-6, 36)}
    for size in sorted(near.intersection(range(1, len(content))) - {*ends, 28 * (form is pcapng)}):
        whole = sum(end <= size for end in ends[1:])
        if whole:
            with pytest.warns(UserWarning, match=r"cut short.* --limit"):
                assert read(content[:size])[1] == PAYLOADS[:whole]
        else:
            with pytest.raises(sg.InputError, match=r"cut short.*Copy it again"):
                read(content[:size])


@pytest.mark.parametrize("form", [pcap, pcapng])
def test_damage_to_any_header_never_passes_for_a_crash(read, form):
    content, rng = form(ip_packets(SENT[:3])), np.random.default_rng(0)
    for at in range(0, 140, 3):
        harmed = content[:at] + rng.bytes(2) + content[at + 2 :]
        with warnings.catch_warnings(action="ignore"):
            try:
                assert len(read(harmed)[1]) >= 2
            except sg.InputError as error:
                assert "scan.pcap: " in str(error)


def test_zeros_after_a_crash(read):
    with pytest.warns(UserWarning, match="cut short or damaged at byte"):
        assert read(pcap(ip_packets(SENT)) + bytes(4096))[1] == PAYLOADS


def test_two_sensors_are_listed_until_one_is_named(read):
    other = sent(seed=1)
    both = pcap(sorted(ip_packets(SENT) + ip_packets(other, host=2, port=2369)))
    with pytest.raises(sg.InputError, match=r"2 sensors.*--topic.*10.0.0.1:2368.*10.0.0.2:2369"):
        read(both)
    for topic in ("10.0.0.2", "2369", "10.0.0.2:2369"):
        assert read(both, topic=topic)[1] == [payload for _, payload in other]
    with pytest.raises(sg.InputError, match=r"no stream '80'.*--topic.*10.0.0.1:2368"):
        read(both, topic="80")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x1f\x8b\x08\x00" + bytes(60), "not a pcap or pcapng file"),
        (pcap([]), "no UDP packets"),
        (pcap(ip_packets(SENT), link=147), "unknown link type 147"),
        (pcap(ip_packets(SENT), snap=96), "cut short when captured.*tcpdump -s 0"),
        (pcap(ip_packets(SENT, mtu=500)[::3]), "lack some of their IP fragments.*filtered by port"),
        (pcap(ip_packets(sent(metadata(), 1))), "an Ouster's.*--metadata FILE"),
        (pcap(ip_packets([(0, bytes(999))])), "999 bytes are of an unknown model.*--metadata"),
        (pcap(ip_packets([(0, PAYLOADS[0][:-1] + b"\xa1")])), "product ID 0xa1.*--metadata"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(read, content, message):
    with pytest.raises(sg.InputError, match=message):
        read(content)
