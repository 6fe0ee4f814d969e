"""Copy a run's weights to data/weights, as the shipped weights of a scheme."""

import argparse
from pathlib import Path

from geohybrid.files import SHIPPED_WEIGHTS_DIRECTORY, WEIGHTS_FILE
from geohybrid.io.weights import Provenance, load_arrays, read_notes, save_tree


def remove_signatures(stage: Provenance) -> Provenance:
    """Keep each stage's run and years. Signatures identify only one machine's sample of a truth."""
    earlier = {"earlier": remove_signatures(stage["earlier"])} if "earlier" in stage else {}
    return {"source": stage["source"], "spans": stage["spans"]} | earlier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the directory of a training run")
    parser.add_argument("name", help="the option of `scheme=` that the weights are for")
    arguments = parser.parse_args()
    notes = read_notes(source := arguments.run / WEIGHTS_FILE)
    notes["data"] = remove_signatures(notes["data"])
    save_tree(
        SHIPPED_WEIGHTS_DIRECTORY / f"{arguments.name}.safetensors", load_arrays(source), notes
    )


if __name__ == "__main__":
    main()
