import gzip
import io
import itertools
import re

import pypdf
import pytest
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from tests.support.site import page, redirect
from tests.support.tooling import results_of
from untildone.testing import call
from untildone.tools.web import downloads

SHOP = """<title>Acme</title><nav><a href="/">Menu</a></nav><script>var hidden</script>
<h1>Bolts</h1><div><a href="m8">M8</a> <span>0,12 €</span></div><p hidden>Unseen</p>
<table><tr><th>Size</th><th>Price</th></tr><tr><td>M6</td><td>$0.10</td></tr></table>"""


async def fetch(site, *urls):
    calls = [call("fetch_page", url=url if "://" in url else site.url + url) for url in urls]
    return await results_of(["web"], *calls, allow_hosts=[site.host])


def pdf_of(text):
    writer, out = pypdf.PdfWriter(), io.BytesIO()
    sheet = writer.add_blank_page(200, 200)
    names = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(k): NameObject(v) for k, v in names.items()})
    sheet["/Resources"][NameObject("/Font")] = DictionaryObject({NameObject("/F"): font})
    content = ContentStream(None, writer)
    content.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
    sheet.replace_contents(content)
    writer.write(out)
    return out.getvalue()


async def test_page_keeps_its_prices_links_and_tables_and_names_its_real_source(site):
    site.pages = {"/old": redirect("/shop/"), "/shop/": SHOP}
    [result] = await fetch(site, "/old")
    assert result.text == (
        f"Source: {site.url}/shop/\n\nTitle: Acme\n\n# Bolts\n\n[M8]({site.url}/shop/m8) 0,12 €\n\n"
        "| Size | Price |\n| --- | --- |\n| M6 | $0.10 |"
    )


@pytest.mark.parametrize(
    ("served", "read"),
    [
        (page("<p>café</p>".encode("latin-1"), "text/html; charset=iso-8859-1"), "café"),
        (page('<meta charset="shift_jis"><p>値段</p>'.encode("sjis"), "text/html"), "値段"),
        (page('{"price": "5 €"}', "application/json"), '{"price": "5 €"}'),
        (page(pdf_of("M8 costs 12 cents"), "application/octet-stream"), "M8 costs 12 cents"),
        (page("<div>" * 2000 + "deep"), "deep"),
        (page("<script>draw()</script>"), "It may need JavaScript"),
    ],
)
async def test_reads(site, served, read):
    site.pages["/"] = served
    [result] = await fetch(site, "/")
    assert not result.error and read in result.text


@pytest.mark.parametrize(
    ("served", "said"),
    [
        (page("", status=403), "answered 403"),
        (redirect("/"), "redirects more than 10 times"),
        (redirect("file:///notes.txt"), "no web address"),
        (page(b"PK\0\0", "application/zip"), "application/zip, which cannot be read"),
        (page(b"%PDF-1.4 cut", "application/pdf"), "damaged or locked PDF"),
        (page(pdf_of(""), "application/pdf"), "no text"),
        (page(b"", Content_Length="999999999"), "larger than 1 MB"),
        (page(itertools.repeat(b"x" * 65536)), "larger than 1 MB"),
        (page(gzip.compress(bytes(5_000_000)), Content_Encoding="gzip"), "larger than 1 MB"),
    ],
)
async def test_says_why_it_cannot_read(site, monkeypatch, served, said):
    monkeypatch.setattr(downloads, "MOST_BYTES", 1_000_000)
    site.pages["/"] = served
    [result] = await fetch(site, "/")
    assert result.error and said in result.text


async def test_download_that_trickles_is_cut_off(site, monkeypatch):
    monkeypatch.setattr(downloads, "MOST_SECONDS", 0.2)
    site.pages["/"] = page(b"x" for _ in iter(lambda: site.closing.wait(0.02), True))
    [result] = await fetch(site, "/")
    assert "did not arrive within 0.2 s" in result.text


async def test_picture_comes_as_a_picture(site):
    site.pages["/"] = page(b"picture", "image/png")
    [result] = await fetch(site, "/")
    assert result.images[0].data == b"picture"


async def test_pages_fit_a_small_context_and_come_from_one_download(site):
    site.pages["/"] = "".join(f"<p>line-{n}</p>" for n in range(800))
    calls = [call("fetch_page", url=site.url, page=n) for n in (1, 2, 3)]
    first, second, beyond = await results_of(["web"], calls, context=8000, allow_hosts=[site.host])
    assert first.text.endswith("[Page 1 of 2. For more, call fetch_page with page=2.]")
    assert re.findall(r"line-(\d+)", first.text + second.text) == list(map(str, range(800)))
    assert "from 1 to 2" in beyond.text
    site.requests.clear()
    await results_of(["web"], *calls[:2], context=8000, allow_hosts=[site.host])
    assert len(site.requests) == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "2130706433", "[::ffff:7f00:1]", "inside.test"])
async def test_private_host_is_refused_directly_and_after_a_redirect(site, private_site, host):
    target = f"http://{host}:{private_site.server_port}/"
    site.pages["/"] = redirect(target)
    for result in await fetch(site, target, "/"):
        assert result.error and "not a public address" in result.text
    assert private_site.connections == 0


async def test_name_is_looked_up_once_so_the_checked_address_is_the_one_used(site, lookups):
    site.pages["/"] = lambda request: request.headers["Host"]
    host = f"shop.test:{site.server_port}"
    [result] = await results_of(
        ["web"], call("fetch_page", url=f"http://{host}"), allow_hosts=[host]
    )
    assert result.text.endswith(f"\n\n{host}")
    assert lookups == ["shop.test"]
