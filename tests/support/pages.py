"""Reading the dashboard's pages over HTTP."""

import html
import re

from tests.support.flows import flow

# A token costs a tenth of a cent on one, and a cent on the other.
MODELS = {
    "cheap": {"model": "openai:small", "price": {"input": 1000, "output": 1000}, "max_tokens": 10},
    "strong": {"model": "openai:large", "price": {"input": 10_000, "output": 10_000}, "max_tokens": 10},
}


def words(server, address, status=200):
    response = server.http.get(address)
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def link(server, address, label):
    return html.unescape(re.search(f'href="([^"]*)"[^>]*>{label}', server.http.get(address).text)[1])


def two_models(**keys):
    steps = [{"id": "sort", "model": "cheap"}, {"id": "reply", "model": "strong", "depends_on": "sort"}]
    return flow(*steps, models=MODELS, **keys)
