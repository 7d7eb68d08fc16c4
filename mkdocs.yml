site_name: rdqn_tf
site_description: Off-policy DQN with n-step returns and eligibility traces, on TensorFlow
site_dir: build/site
use_directory_urls: false # The site can then be opened without a web server.

theme:
  name: material
  font: false # The site loads nothing from other hosts.
  icon:
    logo: material/chart-bell-curve-cumulative
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
extra_css:
  - stylesheets/extra.css

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # Static analysis only, so TensorFlow is not imported.
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

watch:
  - rdqn_tf

nav:
  - Getting started:
      - Overview: index.md
      - install.md
      - quickstart.md
  - Guides:
      - Training:
          - guides/training.md
          - guides/custom_environments.md
          - guides/evaluation.md
          - guides/checkpoints.md
          - guides/troubleshooting.md
      - Experiments:
          - guides/sweeps.md
          - guides/hyperparameter_tuning.md
          - guides/distributed.md
      - Algorithms:
          - guides/recurrent.md
          - guides/distributional.md
          - guides/custom_rules.md
          - guides/analysis.md
          - guides/extensions.md
      - Integration:
          - guides/export.md
          - tf_agents.md
  - Reference:
      - reference/configuration.md
      - reference/cli.md
      - reference/presets.md
      - reference/environments.md
      - reference/normalization.md
      - reference/run_directory.md
      - reference/metrics.md
      - reference/method.md
      - reference/architecture.md
  - Python API:
      - reference/api/training.md
      - reference/api/agent.md
      - reference/api/extensions.md
      - reference/api/rules.md
      - reference/api/networks.md
      - reference/api/settings.md
  - Measurements:
      - results.md
      - performance.md
      - paper.md
