"""Scores on CK25, a graph with questions by Sebastian Tramp and René Pietzsch (eccenca, CC BY 4.0).

    python benchmarks/ck25.py FOLDER --search
    python benchmarks/ck25.py FOLDER --model PROVIDER:NAME [--model-url URL] [--only 1 3]

FOLDER holds prod-inst.ttl and questions.json. The agent is asked to end with a query. Its score is the F1 of
the set of values that this query gives against the reference query's; an answer with no query scores 0.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

import kgagent
from kgagent.agent.planners import react

INSTRUCTION = "End your answer with one SPARQL query that gives exactly the answer, in a ```sparql block."

#: Model-labelled: by question, its own words for each entity or value that its reference query names,
#: with the end of that entity's IRI or the value in quotes.
MENTIONS = {
    1: {"Ms. Brant": "Karen.Brant%40company.org"},
    3: {"Heinrich Hoch": "Heinrich.Hoch%40company.org"},
    5: {"Transistors": "cat-Transistor"},
    7: {"Data Services department": "dept-41622"},
    9: {"Sensor": "cat-Sensor", "Switches": "cat-Switch", "Sensor Switches": "cat-Switch"},
    11: {"Transducer Experts": "cat-Transducer"},
    13: {"France": '"France"'},
    15: {"Encoder": "cat-Encoder", "french": '"France"', "german": '"Germany"'},
    17: {"Toulouse": '"Toulouse"'},
    19: {"service": ":Service"},
    21: {"coil": "cat-Coil"},
    23: {"U990 LCD Inductor": "hw-U990-5234138", "US": "United_States"},
    29: {"suppliers": ":Supplier", "hardware items": ":Hardware"},
    31: {"product category": ":ProductCategory"},
    33: {"departments": ":Department"},
    37: {"Bill of Material": ":BillOfMaterial", "BOMs": ":BillOfMaterial"},
    45: {"Inductor": "cat-Inductor"},
    47: {"SkySync MechWave": "bom-17"},
    49: {"K367 Strain Encoder": "hw-K367-1320550"},
}


def missed_mentions() -> tuple[list[str], int]:
    """The words whose entity is not among the first five hits in the open store, and how many were tried."""
    mentions = [pair for by_words in MENTIONS.values() for pair in by_words.items()]
    missed = []
    for words, end in mentions:
        hits = kgagent.invoke("kg.search", {"text": words}).result["hits"][:5]
        if not any(hit["iri"].endswith(end) or hit.get("match", "").endswith(end) for hit in hits):
            missed.append(words)
    return missed, len(mentions)


def values_of(view, query: str) -> set[str]:
    found = view.query(query)
    if isinstance(found, bool):
        return {str(found)}
    cells = [cell for row in found for cell in (row.values() if isinstance(row, dict) else row)]
    return {f"{cell:.6g}" if type(cell) in (int, float) else str(cell) for cell in cells if cell is not None}


def score(view, answer: str | None, reference: str) -> float:
    blocks = re.findall(r"```(?:sparql)?(.*?)```", answer or "", re.DOTALL | re.IGNORECASE)
    expected = values_of(view, reference)
    try:
        given = values_of(view, blocks[-1]) if blocks else None
    except kgagent.KGAgentError:
        given = None
    if given is None:
        return 0.0
    return 2 * len(given & expected) / (len(given) + len(expected)) if given or expected else 1.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--search", action="store_true", help="score kg.search alone, with no model")
    parser.add_argument("--model", help="by default, the one in the settings")
    parser.add_argument("--model-url")
    parser.add_argument("--only", nargs="+", type=int, help="question ids")
    parser.add_argument("--max-steps", type=int, default=15)
    parser.add_argument("--max-cost-usd", type=float, default=0.5, help="for each question")
    args = parser.parse_args()
    settings = {name: value for name in ("model", "model_url") if (value := getattr(args, name))}
    with tempfile.TemporaryDirectory() as data, kgagent.open(data, **settings) as kg:
        kg.load(args.folder / "prod-inst.ttl")
        if args.search:
            missed, tried = missed_mentions()
            return print(f"In the top 5: {tried - len(missed)} of {tried}. Missed: {missed}")
        questions = json.loads((args.folder / "questions.json").read_text())
        scores = []
        for one in (one for one in questions if not args.only or one["id"] in args.only):
            limits = {"max_steps": args.max_steps, "max_cost_usd": args.max_cost_usd}
            result = react.run(f"{one['question']}\n\n{INSTRUCTION}", llm=kg.context().llm, **limits)
            scores.append(score(kg.context().kg, result.answer, one["sparql"]))
            print(
                f"{one['id']:3} F1 {scores[-1]:.2f} {result.stopped}, {len(result.steps)} steps", flush=True
            )
        return print(f"Mean F1 {sum(scores) / max(len(scores), 1):.3f} over {len(scores)} questions")


if __name__ == "__main__":
    main()
