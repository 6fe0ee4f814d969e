"""Make data/similarity/*.nc, the statistics that the pyqg benchmark scores against.

Each case takes about eight minutes on one core. Its members are cached, so the script can be
resumed. The arguments name the cases, and the default is `eddy jet`.
"""

import sys

from geohybrid import QGModel, create_scheme
from geohybrid.cli.config import compose
from geohybrid.evaluation.similarity import make_references
from geohybrid.evaluation.similarity_reference import SHIPPED_DIRECTORY, TITLE
from geohybrid.files import CACHE
from geohybrid.io import netcdf


def main() -> None:
    SHIPPED_DIRECTORY.mkdir(exist_ok=True)
    for case in sys.argv[1:] or ("eddy", "jet"):
        config = compose(f"physics=two_layer_{case}")
        model = QGModel(create_scheme("spectral"), config.physics, config.grid)
        for reference in make_references(model, config.data.truth):
            cell_count = reference.grid.count_cells(config.physics.length)
            path = SHIPPED_DIRECTORY / f"{case}_{cell_count}.nc"
            netcdf.write_dataset(reference.compute(CACHE), path, TITLE, recipe=reference.recipe)
            print(f"Wrote {path}")


if __name__ == "__main__":
    main()
