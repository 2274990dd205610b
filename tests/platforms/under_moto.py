"""Runs a script against moto's SageMaker, and prints the training job that it has created."""

import json
import runpy
import sys

import boto3
import moto
from botocore import handlers

requests = []


def record(request, **_):
    requests.append(json.loads(request.body))


handlers.BUILTIN_HANDLERS.insert(0, ("before-send.sagemaker.CreateTrainingJob", record))
with moto.mock_aws():
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    (request,) = requests
    (job,) = boto3.client("sagemaker").list_training_jobs()["TrainingJobSummaries"]
    assert job["TrainingJobName"] == request["TrainingJobName"]
print(json.dumps(request))
