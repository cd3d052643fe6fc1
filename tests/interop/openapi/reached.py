"""Fails if some operation never succeeded, since its reply was then never compared with the document."""

import sys
from pathlib import Path

import scene

paths = scene.call("GET", "/openapi.json")["paths"]
described = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
# Schemathesis passes over the route that it read the document from.
described.remove("GET /openapi.json")
# These succeed only in a cluster.
described -= {"POST /v1/cluster/handover", "POST /v1/cluster/remove"}
if missed := described - set(Path("reached").read_text().splitlines()):
    sys.exit(f"error: no request succeeded for {', '.join(sorted(missed))}; give scene.py what it needs")
print(f"All {len(described)} operations were reached.")
