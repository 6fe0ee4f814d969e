site_name: geohybrid
theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from the network.
use_directory_urls: false
hooks: [scripts/docs_site.py]
nav:
  - README.md
  - Tutorials:
      - docs/tutorials/train_and_compare.md
      - docs/tutorials/own_model.md
      - docs/tutorials/neuralgcm.md
  - Manual:
      - docs/glossary.md
      - docs/science.md
      - docs/running.md
      - docs/comparing.md
      - docs/figures.md
      - docs/schemes.md
      - docs/ocean.md
      - docs/basins.md
      - docs/shallow_water.md
      - docs/real_seas.md
      - docs/assimilation.md
      - docs/data.md
      - docs/benchmarks.md
      - docs/inspecting.md
      - docs/advection2d.md
      - docs/neuralgcm.md
      - docs/sweeps.md
      - docs/clusters.md
      - docs/api.md
      - docs/speed.md
  - Reference:
      - reference/config.md
      - reference/api.md
      - data/weights/README.md
      - data/README.md
  - experiments/README.md
  - CHANGELOG.md
  - CONTRIBUTING.md
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
