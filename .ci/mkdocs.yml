# .ci/docs gathers the pages in build/manual, at the paths that they have in the repository, so that
# the same links work in both.
site_name: gpuirf
docs_dir: ../build/manual
site_dir: ../build/site
use_directory_urls: false

nav:
  - Home: README.md
  - Guides:
      - docs/guides/forecast.md
      - docs/guides/new-site.md
      - docs/guides/sweep.md
      - docs/guides/from-lightgbm.md
      - docs/guides/compare.md
      - docs/guides/inspect.md
      - docs/guides/export.md
  - Reference:
      - docs/reference/api.md
      - docs/reference/input.md
      - docs/reference/command-line.md
      - docs/reference/backends.md
      - docs/reference/distributed.md
      - docs/reference/model-file.md
      - docs/reference/glossary.md
      - docs/reference/changes.md
  - Method:
      - docs/method/boosting.md
      - docs/method/unstable-columns.md
      - docs/method/trees.md
      - docs/method/drift-and-adapt.md
  - Results:
      - docs/results/quality.md
      - docs/results/speed.md
      - docs/results/published.md
  - docs/architecture.md

theme:
  name: material
  font: false # it would come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.integrate]

hooks: [flags.py]
extra_javascript: [search.js]

markdown_extensions:
  - pymdownx.superfences:
      relaxed_headers: true # for the word notest
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search:
      separator: '[\s\-,.=()]+' # so that gpuirf.to_onnx(model) holds the word to_onnx
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            extensions: [docstrings.py]
            inherited_members: true
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
