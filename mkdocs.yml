site_name: margat
site_dir: build/site
use_directory_urls: false # so that the pages also open from the disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /results/

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another host
  navigation_depth: 2
extra_css: [style.css]
markdown_extensions:
  - codehilite: { guess_lang: false, noclasses: true }
  - toc: { permalink: true }

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - guides/questions.md
      - guides/predict-a-column.md
      - guides/links.md
      - guides/linked-tables.md
      - guides/time.md
      - guides/databases.md
      - guides/text.md
      - guides/tuning.md
      - guides/decisions.md
      - guides/reasons.md
      - guides/audit.md
      - guides/serving.md
      - guides/inputs.md
      - guides/large-data.md
      - guides/python.md
      - guides/layers.md
      - guides/gpu.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - reference/files.md
      - reference/schema.md
      - reference/questions.md
      - reference/outputs.md
      - reference/http.md
      - reference/limits.md
  - Method and evidence:
      - method/cgat.md
      - method/default-model.md
      - method/trust.md
      - method/accuracy.md
      - method/reproduction.md
      - method/speed.md
      - method/layer-speed.md
  - For contributors:
      - architecture.md
