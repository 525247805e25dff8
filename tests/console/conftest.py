from types import SimpleNamespace

import pytest
from flask import Flask

import kgagent
from kgagent.server import KGAgent
from tests.support.console import Reader, record, says, script
from tests.support.histories import own_registries


@pytest.fixture
def serving(kg):
    """Serves `kg`, or another graph, and gives a reader of its console."""
    extensions = []

    def serve(llm=None, graph=kg, given=None, url_prefix=""):
        app = given or Flask(__name__)
        extensions.append(KGAgent(app, url_prefix, graph, llm or script(says("Done."))))
        reader = Reader(app, url_prefix)
        if not given:
            reader.get(f"{url_prefix}/health")  # the extension takes goals from its first request on
        return reader

    yield serve
    for extension in extensions:
        extension.close()


@pytest.fixture(scope="module")
def h():
    """A run of each kind, for tests that change nothing."""
    with kgagent.open() as kg:
        runs = own_registries(record)(kg)
        app = Flask(__name__)
        extension = KGAgent(app, kg=kg, llm=script(says("Done.")))
        yield SimpleNamespace(**vars(runs), kg=kg, reader=Reader(app))
        extension.close()
