site_name: consensio
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Guides: [tutorial.md, llm-tutorial.md, crowd-kit.md]
  - Input and output: [sources.md, input.md, results.md, models.md, cluster.md]
  - Commands: [agreement.md, raters.md, next.md, review.md, estimates.md, humans.md, report.md, evaluation.md]
  - Ranking: [ranking.md, ranking-input.md, ranking-model.md]
  - Methods: [auto.md, methods.md]
  - Measurements: [accuracy.md, papers.md, speed.md]
  - Reference: [api.md, design.md]
