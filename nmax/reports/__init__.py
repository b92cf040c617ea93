"""Self-contained HTML pages. Users' text reaches them only through the templates, which escape it."""
