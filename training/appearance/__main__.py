"""Rebuild the appearance network as WORK/appearance.onnx: python -m training.appearance SETS WORK

docs/search.md says what SETS contains. A repeated command resumes after the last finished phase.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch

from eventcone_stages.appearance.descriptor import NETWORK_PATH
from eventcone_stages.appearance.views import VIEW_PX
from eventcone_stages.core.files import write_atomically
from training.appearance.colours import fit_colour_head
from training.appearance.crops import extract_single_views, read_pairs
from training.appearance.fitting import PHASES, AppearanceNetwork, fit_network
from training.appearance.projection import fit_projection
from training.onnx_export import export_network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    cv2.setNumThreads(0)
    torch.set_flush_denormal(True)
    arguments.work.mkdir(parents=True, exist_ok=True)
    if not (singles_path := arguments.work / "singles.npy").exists():
        with write_atomically(singles_path) as path, path.open("wb") as file:
            np.save(file, extract_single_views(arguments.sets))
    pairs, singles = read_pairs(arguments.sets, "train"), np.load(singles_path)
    torch.manual_seed(0)
    network = AppearanceNetwork().eval()
    for index, phase in enumerate(PHASES):
        if not (weights_path := arguments.work / f"phase-{index}.pt").exists():
            fit_network(network, pairs, singles, *phase)
            with write_atomically(weights_path) as path, path.open("wb") as file:
                torch.save(network.state_dict(), file)
        network.load_state_dict(torch.load(weights_path))
    projected = fit_projection(
        network, fit_colour_head(network, pairs, singles), pairs, singles, read_pairs(arguments.sets, "val")
    )
    export_network(projected, (VIEW_PX, VIEW_PX), ["descriptor", "colours"], arguments.work / NETWORK_PATH.name)


if __name__ == "__main__":
    main()
