"""Writes the version and the programs of a package, given by its name or its folder, as package.json has them."""

import importlib.metadata
import json
import sys
from pathlib import Path

wanted = sys.argv[1]
if wanted.startswith("/"):
    url = Path(wanted).as_uri()
    everything = importlib.metadata.distributions()
    found = [each for each in everything if json.loads(each.read_text("direct_url.json") or "{}").get("url") == url]
else:
    found = [importlib.metadata.distribution(wanted)]

description = {}
for package in found:
    programs = {each.name: each.value for each in package.entry_points if each.group == "console_scripts"}
    description = {"name": package.metadata["Name"], "version": package.version, "bin": programs}
Path("/plugin/installed.json").write_text(json.dumps(description))
