site_name: widemargin
theme: readthedocs
strict: true
markdown_extensions: [tables, fenced_code]
nav:
  - index.md
  - tour.md
  - How to:
      - estimators.md
      - linear.md
      - kernels.md
      - multiclass.md
      - tuning.md
      - landmarks.md
      - pictures.md
      - saving.md
      - onnx.md
      - gpu.md
      - cluster.md
  - Commands:
      - command-line.md
      - data-files.md
      - libsvm.md
  - Reference:
      - api.md
      - differences.md
      - limits.md
      - benchmarks.md
      - how-it-works.md
      - contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            filters: ["!^_", "^__init__$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
