#!/usr/bin/env python3
"""Starts a SageMaker training job on Halay's image. Needs `pip install sagemaker-core six`."""

import argparse
import json
import secrets
import sys
import time
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError
from sagemaker.core import shapes
from sagemaker.core.resources import TrainingJob

HOUR = 3600
# SageMaker's limit. The SDK's default is a day or less, which would end a pretraining run.
LONGEST_HOURS = 28 * 24
CHECKPOINTS = "/opt/ml/checkpoints"

NUMBER = "(-?[0-9.]+(?:e[-+][0-9]+)?)"
EVALUATION = "(?:epoch [0-9.]+|validation at step [0-9]+): (?:.*, )?"
STEP = r"\] step [0-9]+: (?:.*, )?"
METRICS = {
    "train:loss": f"steps, .*loss {NUMBER}, [0-9.]+ samples/s",
    "train:samples_per_second": f"{NUMBER} samples/s",
    **{f"train:{name}": f"{STEP}{name} {NUMBER}" for name in ("mlm_loss", "sop_loss")},
    **{
        f"validation:{name}": f"{EVALUATION}{name} {NUMBER}"
        for name in ("loss", "accuracy", "f1", "exact", "mlm_acc", "sop_acc")
    },
}


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE")
    return name, value


def file_system(text: str) -> tuple[str, str]:
    identifier, _, path = text.partition(":")
    if not identifier.startswith("fs-") or not path.startswith("/"):
        raise argparse.ArgumentTypeError(f"'{text}' is not fs-ID:/MOUNT_NAME[/FOLDER]")
    return identifier, path


def read_example(name: str) -> dict[str, Any]:
    try:
        example = json.loads(Path(name).read_bytes())
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {name}: {error}") from error
    keys = {"instance_type": str, "instance_count": int, "hyperparameters": dict}
    if not isinstance(example, dict):
        raise argparse.ArgumentTypeError(f"{name} holds no JSON object")
    for key, value in example.items():
        if not isinstance(value, keys.get(key, ())):
            known = ", ".join(f"{each} ({kind.__name__})" for each, kind in keys.items())
            raise argparse.ArgumentTypeError(f"{name}: '{key}' is none of {known}")
    return example


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    pairs: dict[str, Any] = {"type": pair, "action": "append", "default": []}
    add("job", nargs="?", type=read_example, default={}, help="a JSON file such as imdb.json")
    add("--image", required=True, help="Halay's image in ECR")
    add("--role", required=True, help="the execution role's ARN")
    add("--output", required=True, metavar="S3_URL", help="receives the model and the results")
    add("--name", help="default: halay and the time")
    add("--region")
    add("--instance-type", help="default: the file's")
    add("--instance-count", type=int, help="default: the file's, or 1")
    add("--volume-gb", type=int, default=200, help="each host's disk (default 200)")
    add("--set", **pairs, metavar="NAME=VALUE", help="a hyperparameter")
    add("--env", **pairs, metavar="NAME=VALUE", help="a variable, such as HF_TOKEN")
    add("--channel", **pairs, metavar="NAME=S3_URL", help="such as train, test or model")
    add("--fast-file", action="store_true", help="read channels from S3 on demand")
    add("--fsx", type=file_system, metavar="ID:PATH", help="FSx for Lustre, mounted read-write")
    add("--subnets", nargs="+", default=[], metavar="ID")
    add("--security-groups", nargs="+", default=[], metavar="ID")
    add("--spot", action="store_true", help="use spot instances, and resume after interruptions")
    add("--checkpoints", metavar="S3_URL", help="default, without --fsx: NAME's under --output")
    add("--max-hours", type=int, default=LONGEST_HOURS, help="default: 28 days")
    add("--wait", action="store_true", help="until the job ends")
    given = parser.parse_args()

    given.name = given.name or time.strftime("halay-%Y%m%d-%H%M%S-") + secrets.token_hex(2)
    given.instance_type = given.instance_type or given.job.get("instance_type")
    if given.instance_count is None:
        given.instance_count = given.job.get("instance_count", 1)
    if not given.checkpoints and not given.fsx:
        given.checkpoints = f"{given.output.rstrip('/')}/{given.name}/checkpoints"
    if not given.instance_type:
        parser.error("give --instance-type, or a file that has instance_type")
    if bool(given.subnets) != bool(given.security_groups) or (given.fsx and not given.subnets):
        parser.error("--subnets and --security-groups go together, and --fsx needs them")
    if not 0 < given.max_hours <= LONGEST_HOURS:
        parser.error(f"--max-hours must be from 1 to {LONGEST_HOURS}")
    for url in [given.output, given.checkpoints, *dict(given.channel).values()]:
        if url is not None and not url.startswith("s3://"):
            parser.error(f"'{url}' does not begin with s3://")
    return given


def channels_of(given: argparse.Namespace) -> list[shapes.Channel]:
    channels = []
    for name, url in dict(given.channel).items():
        s3 = shapes.S3DataSource(
            s3_data_type="S3Prefix", s3_uri=url, s3_data_distribution_type="FullyReplicated"
        )
        channels.append(
            shapes.Channel(
                channel_name=name,
                data_source=shapes.DataSource(s3_data_source=s3),
                input_mode="FastFile" if given.fast_file else "File",
            )
        )
    if given.fsx:
        mount = shapes.FileSystemDataSource(
            file_system_id=given.fsx[0],
            directory_path=given.fsx[1],
            file_system_type="FSxLustre",
            file_system_access_mode="rw",
        )
        source = shapes.DataSource(file_system_data_source=mount)
        channels.append(shapes.Channel(channel_name="fsx", data_source=source))
    return channels


def request_of(given: argparse.Namespace) -> dict[str, Any]:
    """The arguments of TrainingJob.create."""
    from_file = given.job.get("hyperparameters", {})
    hyperparameters = {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in (from_file | dict(given.set)).items()
    }
    metrics = [shapes.MetricDefinition(name=name, regex=regex) for name, regex in METRICS.items()]
    limits = {"max_runtime_in_seconds": given.max_hours * HOUR}
    if given.spot:
        limits["max_wait_time_in_seconds"] = LONGEST_HOURS * HOUR
    request = {
        "training_job_name": given.name,
        "role_arn": given.role,
        "algorithm_specification": shapes.AlgorithmSpecification(
            training_image=given.image, training_input_mode="File", metric_definitions=metrics
        ),
        "hyper_parameters": hyperparameters,
        "environment": {"HALAY_TOKEN": secrets.token_hex(32)} | dict(given.env),
        "resource_config": shapes.ResourceConfig(
            instance_type=given.instance_type,
            instance_count=given.instance_count,
            volume_size_in_gb=given.volume_gb,
        ),
        "output_data_config": shapes.OutputDataConfig(s3_output_path=given.output),
        "stopping_condition": shapes.StoppingCondition(**limits),
        "enable_managed_spot_training": given.spot,
    }
    if channels := channels_of(given):
        request["input_data_config"] = channels
    if given.subnets:
        request["vpc_config"] = shapes.VpcConfig(
            subnets=given.subnets, security_group_ids=given.security_groups
        )
    if given.checkpoints:
        request["checkpoint_config"] = shapes.CheckpointConfig(
            s3_uri=given.checkpoints, local_path=CHECKPOINTS
        )
    return request


def main() -> None:
    given = parse_arguments()
    try:
        session = boto3.Session(region_name=given.region)
        if session.region_name is None:
            sys.exit("submit.py: give --region, or set AWS_DEFAULT_REGION")
        job = TrainingJob.create(**request_of(given), session=session, region=session.region_name)
        print(given.name, flush=True)
        while given.wait and job.training_job_status in ("InProgress", "Stopping"):
            time.sleep(30)
            job.refresh()
    except (BotoCoreError, ClientError) as error:
        sys.exit(f"submit.py: {error}")
    if given.wait and job.training_job_status != "Completed":
        sys.exit(f"submit.py: {job.training_job_status}: {job.failure_reason or 'no cause given'}")


if __name__ == "__main__":
    main()
