"""Writes requirements.txt and constraints.txt for a project or a script, as uv would choose them."""

import json
import re
import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):  # noqa: UP036 (it runs on the user's Python)
    import tomllib
else:
    from pip._vendor import tomli as tomllib


def read(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig") if file.is_file() else ""


def name_of(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def inline_metadata(script: Path) -> dict[str, Any]:
    """The `# /// script` block of PEP 723."""
    block = re.search(r"(?m)^# /// script\n((?:#.*\n)*?)# ///$", read(script))
    return tomllib.loads(re.sub(r"(?m)^# ?", "", block[1])) if block else {}


def locked(folder: Path, overridden: set[str]) -> list[str]:
    """A package that is locked at several versions, for different platforms, is left to pip."""
    packages = [
        each for each in tomllib.loads(read(folder / "uv.lock")).get("package", []) if "registry" in each["source"]
    ]
    names = [each["name"] for each in packages]
    single = [each for each in packages if names.count(each["name"]) == 1 and each["name"] not in overridden]
    return [f"{each['name']}=={each['version']}" for each in single]


plan = json.loads(sys.argv[1])
folder = Path(plan["folder"])
inline = inline_metadata(folder / plan["script"]) if plan["script"] else {}
document = inline or tomllib.loads(read(folder / "pyproject.toml"))
project, uv = inline or document.get("project", {}), document.get("tool", {}).get("uv", {})

if "*" in plan["extras"]:
    names = ",".join(project.get("optional-dependencies", {}))
    plan["extras"] = f"[{names}]" if names else ""

needed = list(project.get("dependencies", []))
for extra in re.findall(r"[\w.-]+", plan["extras"]):
    needed += project.get("optional-dependencies", {}).get(extra, [])
# pip would install whatever has the same name on the index.
elsewhere = sorted(set(map(name_of, needed)) & set(map(name_of, uv.get("sources", {}))))
if elsewhere:
    sys.exit(
        f"[tool.uv.sources] takes {', '.join(elsewhere)} from another place than the index, which pip cannot follow"
    )

has_programs = "scripts" in project and not plan["script"]
can_be_built = "build-system" in document or (folder / "setup.py").is_file() or has_programs
if not plan["local"] or (not inline and uv.get("package", can_be_built)):
    needed = [f"{folder}{plan['extras']}"]
elif not project and (folder / "requirements.txt").is_file():
    needed = [f"-r {folder}/requirements.txt"]

pins = locked(folder, set(map(name_of, plan["with"]))) if plan["local"] and not inline else []
Path("/plugin/requirements.txt").write_text("\n".join(needed), encoding="utf-8")
Path("/plugin/constraints.txt").write_text("\n".join(pins), encoding="utf-8")
