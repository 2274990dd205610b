"""A host's /opt/ml, as SageMaker prepares it."""

import json
import shutil


def write_tree(root, hyperparameters, channels=(), host="algo-1", hosts=("algo-1",), **resources):
    """`channels` map a name to a folder, or to a list of files."""
    config = root / "input" / "config"
    for folder in (config, root / "model", root / "output" / "data"):
        folder.mkdir(parents=True, exist_ok=True)
    for name, source in dict(channels).items():
        folder = root / "input" / "data" / name
        folder.mkdir(parents=True, exist_ok=True)
        for file in source if isinstance(source, list) else source.iterdir():
            shutil.copy(file, folder)
    whole = {"TrainingInputMode": "File", "S3DistributionType": "FullyReplicated"}
    for name, content in {
        "hyperparameters": hyperparameters,
        "resourceconfig": {"current_host": host, "hosts": sorted(hosts), **resources},
        "inputdataconfig": dict.fromkeys(channels, whole),
    }.items():
        (config / f"{name}.json").write_text(json.dumps(content))
    return root


def as_json(hyperparameters):
    """As the framework estimators of the SDK's second version encode them."""
    return {name: json.dumps(value) for name, value in hyperparameters.items()}


def results_in(file):
    pairs = (line.split(" = ") for line in file.read_text().splitlines())
    return {name: float(value) for name, value in pairs}
