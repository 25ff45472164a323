site_name: qnn
strict: true
use_directory_urls: false
hooks: [docs/tools/site.py]

theme: readthedocs

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - README.md
  - Tutorials:
      - docs/tutorial-neurons.md
      - docs/tutorial-qaoa.md
  - Neurons:
      - docs/neuron.md
      - docs/postselection.md
      - docs/layers.md
  - QAOA:
      - docs/qaoa.md
      - docs/clustering.md
      - docs/regression.md
  - Running:
      - docs/simulator.md
      - docs/fast-path.md
      - docs/devices.md
      - docs/cli.md
      - docs/saving.md
  - Reference:
      - docs/api.md
      - docs/benchmarks.md
      - docs/architecture.md
      - CHANGELOG.md
