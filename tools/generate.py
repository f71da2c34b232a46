"""Writes every derived file: `make generate`."""

import json
from pathlib import Path

from models.policy import Policy
from tools.chart_schema import values_schema
from tools.crds import definitions
from tools.dashboard import dashboard
from tools.policy_reference import policy_reference
from tools.schemas import schema_of, workflow_inputs

ROOT = Path(__file__).parent.parent
CHART = ROOT / "charts" / "gpurefit"


def derived_files() -> dict[Path, str]:
    policy = schema_of(Policy)
    documents = {
        ROOT / "schemas" / "policy.json": policy,
        **{ROOT / "schemas" / f"{name}.json": schema_of(model) for name, model in workflow_inputs().items()},
        CHART / "values.schema.json": values_schema((CHART / "values.yaml").read_text(), policy),
        CHART / "dashboards" / "gpurefit.json": dashboard(),
    }
    files = {path: json.dumps(document, indent=2) + "\n" for path, document in documents.items()}
    files[CHART / "templates" / "crds.yaml"] = definitions()
    return files | {ROOT / "docs" / "policy.md": policy_reference(policy)}


def main() -> None:
    files = derived_files()
    for path in {*(ROOT / "schemas").glob("*.json")} - files.keys():
        path.unlink()
    for path, text in files.items():
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
            print(f"wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
