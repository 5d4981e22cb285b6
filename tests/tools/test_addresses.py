"""The rule as a pure function. Nothing here opens a socket."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from untildone.core.errors import SetupError, ToolError
from untildone.tools.addresses import AddressRule, is_public, web_url

NOT_PUBLIC = """
127.0.0.1 127.255.0.9 0.0.0.0 0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254
100.64.0.1 192.0.0.192 192.0.2.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
127.1 2130706433 0x7f000001 0x7F.1 0177.0.0.1 127.0.0.1. 012.1
:: ::1 [::1] 0:0:0:0:0:0:0:1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1 2001:db8::1
::ffff:127.0.0.1 ::ffff:7f00:1 ::FFFF:10.0.0.1 ::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::a00:1
64:ff9b:1::1 2002:7f00:1:: 2001::1 localhost 1.2.3.4.5 999.1.1.1
"""
PUBLIC = "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808"


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_is_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", PUBLIC.split())
def test_is_public(address):
    assert is_public(address)


@given(st.ip_addresses(v=4) | st.ip_addresses(network="10.0.0.0/8"))
def test_every_spelling_of_an_address_gets_the_same_answer(address):
    number = int(address)
    octal = ".".join(f"0{part:o}" for part in address.packed)
    six_to_four = f"2002:{number >> 16:x}:{number & 0xFFFF:x}::"
    spellings = [
        number,
        hex(number),
        octal,
        f"::ffff:{address}",
        f"64:ff9b::{address}",
        six_to_four,
    ]
    assert {is_public(str(each)) for each in spellings} == {is_public(str(address))}


def test_one_private_address_among_public_ones_refuses_the_host():
    assert AddressRule().refusal("shop.test", 443, ["8.8.8.8"]) is None
    assert "--allow-host shop.test" in AddressRule().refusal("shop.test", 443, ["8.8.8.8", "::1"])


@pytest.mark.parametrize(
    ("allowed", "host", "port", "reached"),
    [
        ("Wiki.LAN", "wiki.lan.", 80, True),
        ("http://wiki.lan:8000/start", "wiki.lan", 8000, True),
        ("wiki.lan:8000", "wiki.lan", 8001, False),
        ("wiki.lan", "evil.wiki.lan", 80, False),
        ("10.0.0.5", "wiki.lan", 80, True),
        ("::1", "0:0:0:0:0:0:0:1", 80, True),
        ("[::1]:80", "::1", 80, True),
        ("bücher.lan", "xn--bcher-kva.lan", 80, True),
    ],
)
def test_allowance_covers_its_host_and_port_only(allowed, host, port, reached):
    assert (AddressRule.allowing([allowed]).refusal(host, port, ["10.0.0.5"]) is None) == reached


@pytest.mark.parametrize("allowed", ["", "*.lan", "10.0.0.0/8", "wiki.lan:port"])
def test_allowance_that_is_no_host_is_an_error(allowed):
    with pytest.raises(SetupError, match="no host to allow"):
        AddressRule.allowing([allowed])


@pytest.mark.parametrize(
    "text", ["file:///notes", "ftp://a.test", "javascript:go()", "", "http://"]
)
def test_only_web_addresses_are_taken(text):
    with pytest.raises(ToolError, match="no web address"):
        web_url(text)


def test_address_without_a_scheme_is_https():
    assert str(web_url(" shop.test/bolts ")) == "https://shop.test/bolts"
