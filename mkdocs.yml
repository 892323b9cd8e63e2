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
      - docs/python.md
      - docs/tables.md
  - Spend few labels:
      - docs/best-model.md
      - docs/labels.md
  - Do research:
      - docs/studies.md
      - docs/classes.md
      - docs/exact.md
      - docs/teaching.md
      - docs/extending.md
  - Look up:
      - docs/commands.md
      - docs/performance.md
      - docs/maths.md
      - docs/sources.md
      - CHANGELOG.md
  - Change it:
      - CONTRIBUTING.md
      - docs/architecture.md
