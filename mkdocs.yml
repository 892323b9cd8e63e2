site_name: jaxminimax
use_directory_urls: false  # so that site/index.html opens without a server
hooks: [.ci/mkdocs_hooks.py]
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, anchors: warn}
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [.ci/mkdocs_hooks.py]
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            show_root_full_path: false
            merge_init_into_class: true
            members_order: source
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
nav:
  - README.md
  - Forecast:
      - docs/forecasting.md
      - docs/dates.md
      - docs/tables.md
      - docs/command-line.md
      - docs/interface.md
      - docs/games.md
      - docs/advice.md
      - docs/classes.md
  - Spend few labels:
      - docs/picking.md
      - docs/best-model.md
      - docs/labelling.md
      - docs/labelling-files.md
      - docs/buying-labels.md
      - docs/label-value.md
  - Do research:
      - docs/extending.md
      - docs/simulation.md
      - docs/studies.md
      - docs/study-format.md
      - docs/exact.md
      - docs/gradients.md
      - docs/experiments.md
      - docs/teaching.md
      - docs/teaching-reference.md
      - docs/plots.md
  - Check it:
      - docs/devices.md
      - docs/performance.md
      - docs/sources.md
      - docs/maths.md
      - docs/maths-losses.md
      - docs/teaching-maths.md
  - CHANGELOG.md
  - Change it:
      - CONTRIBUTING.md
      - docs/architecture.md
