"""How the time of a search grows with the graph.

    python benchmarks/search.py [SIZE ...]

Each size gets a new data folder of that many labelled resources. Names are made of invented words, of which
a few are very common, and a larger graph has more of them. A search is timed from its text to its ranked
hits, with the checks against the store and without the recording of a call.
One word alone belongs to many names in a large graph, so the name meant is then often not in the top 5.
"""

import argparse
import random
import resource
import statistics
import tempfile
import time
from pathlib import Path

import kgagent
from kgagent.tools.search.finding import search

SYLLABLES = [c + v + end for c in "bdfghklmnprstvz" for v in "aeiou" for end in ("", "n", "r")]
SEARCHES = 60

WAYS = {
    "exact": lambda name: name,
    "two words": lambda name: " ".join(name.split()[:2]).lower(),
    "partial": lambda name: name[:-2],
    "typo": lambda name: name[:2] + name[3] + name[2] + name[4:],
    "one word with a typo": lambda name: WAYS["typo"](name).split()[0],
}


def write_graph(path: Path, size: int) -> list[str]:
    rng = random.Random(size)
    words = ["".join(rng.choices(SYLLABLES, k=3)).title() for _ in range(int(30 * size**0.6))]
    names = []
    with path.open("w") as file:
        for number in range(size):
            common = words[int(len(words) ** rng.random()) - 1]  # by Zipf's law
            names.append(f"{rng.choice(words)} {common} {rng.choice(words)}")
            file.write(f'<urn:thing:{number}> <http://www.w3.org/2000/01/rdf-schema#label> "{names[-1]}" .\n')
    return names


def timed(kg, text: str) -> tuple[float, list[str]]:
    began = time.perf_counter()
    hits, is_behind = search(kg.workspace.view().source(), text)
    assert not is_behind
    return time.perf_counter() - began, [hit.facts.label for hit in hits[:5]]


def measure(size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, file = Path(scratch, "data"), Path(scratch, "graph.nt")
        names = write_graph(file, size)
        with kgagent.open(folder, query_timeout=3600) as kg:
            kg.load(file)
            print(
                f"{size:,} labels: the first search, which builds the index, {timed(kg, names[0])[0]:.1f} s"
            )
            kg.update('INSERT DATA { <urn:new> rdfs:label "Added Later" }')
            print(f"  after a write {timed(kg, 'Added Later')[0] * 1000:.0f} ms")
            kg.update('INSERT DATA { <urn:last> rdfs:label "Added Last" }')
        medians = {}
        with kgagent.open(folder) as kg:
            print(f"  after a restart {timed(kg, 'Added Last')[0] * 1000:.0f} ms")
            for way, change in WAYS.items():
                asked = random.Random(way).sample(names, SEARCHES)
                times, found = zip(*(timed(kg, change(name)) for name in asked), strict=True)
                medians[way] = statistics.median(times)
                right = sum(name in labels for name, labels in zip(asked, found, strict=True))
                print(f"  {way}: median {medians[way] * 1000:.1f} ms; in the top 5, {right} of {SEARCHES}")
        megabytes = sum(one.stat().st_size for one in (folder / "search").iterdir()) >> 20
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"  index {megabytes} MB on disk; this process's peak {peak} MB", flush=True)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 1_000_000])
    results = [measure(size) for size in parser.parse_args().sizes]
    print("last to first:", ", ".join(f"{way} {results[-1][way] / results[0][way]:.2f}x" for way in WAYS))


if __name__ == "__main__":
    main()
