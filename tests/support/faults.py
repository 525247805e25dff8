"""Goals for a real server that is about to be harmed, and ways to see what became of them."""

from collections import Counter

import psutil

from tests.support.server import Server, eventually

UNFINISHED = "ASK { VALUES ?status { trails:Queued trails:Running } ?run trails:status ?status }"


def busy_server(data, log, setup="", **settings):
    """Its scripted model has each goal call `charge` and `read` twice, and they append to `log`."""
    log.touch()
    return Server(
        data,
        setup=f"from tests.support import busywork; busywork.install()\n{setup}",
        llm="busywork.llm",
        env={"BUSYWORK_LOG": str(log)},
        **settings,
    )


def charges(log):
    return Counter(line for line in log.read_text().splitlines() if line.startswith("charge"))


def goals(names, more=""):
    """An update that inserts `urn:goal:NAME`, with the text NAME."""
    each = (f'<urn:goal:{name}> a trails:Goal ; trails:goalText "{name}" ; {more} .' for name in names)
    return f"INSERT DATA {{ {' '.join(each)} }}"


def statuses(server, **options):
    text = (
        "SELECT ?status (COUNT(*) AS ?n) { ?run trails:goal ?goal ; trails:status ?status } GROUP BY ?status"
    )
    return {row["status"].partition("#")[2]: int(row["n"]) for row in server.select(text, **options)}


def finished(server, timeout=60, **options):
    """The count of each status, once no run is queued or running."""
    eventually(lambda: not server.ask(UNFINISHED, **options), timeout)
    return statuses(server, **options)


def main_worker(server):
    """The child that has the database open for writing, or None while it restarts."""
    for child in psutil.Process(server.pid).children():
        try:
            if any(file.path == str(server.data / "graph" / "LOCK") for file in child.open_files()):
                return child
        except psutil.Error:
            continue
    return None


def metrics(server, **options):
    lines = server.http.get("/metrics", **options).raise_for_status().text.splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name.removeprefix("kgagent_"): float(value) for name, value in samples}
