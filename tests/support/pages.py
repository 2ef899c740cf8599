"""Reading the dashboard's pages over HTTP."""

import csv
import html
import io
import re

from tests.support.commands import until
from tests.support.flows import flow

# A token costs a tenth of a cent on one, and a cent on the other.
MODELS = {
    "cheap": {"model": "openai:small", "price": {"input": 1000, "output": 1000}, "max_tokens": 10},
    "strong": {"model": "openai:large", "price": {"input": 10_000, "output": 10_000}, "max_tokens": 10},
}


def words(server, address, status=200):
    """Once the figures that a thread works out are there, and up to date."""

    def settled():
        response = server.http.get(address)
        return (
            not re.search('class="working"|Adding up their|as reading every call', response.text) and response
        )

    response = until(settled)
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def sheet(server, address, table):
    """A table's download, as one dict for each row."""
    response = server.http.get(f"{address}{'&' if '?' in address else '?'}csv={table}")
    assert response.status_code == 200, response.text
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


def link(server, address, label):
    return html.unescape(re.search(f'href="([^"]*)"[^>]*>{label}', server.http.get(address).text)[1])


def two_models(**keys):
    steps = [{"id": "sort", "model": "cheap"}, {"id": "reply", "model": "strong", "depends_on": "sort"}]
    return flow(*steps, models=MODELS, **keys)
