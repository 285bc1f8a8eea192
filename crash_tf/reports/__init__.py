"""The output of a scan: text, JSON, CSV, and the clips and page in the output directory."""
