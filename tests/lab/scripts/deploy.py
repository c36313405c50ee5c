"""Usage: deploy.py STACK_NAME [TEMPLATE [PARAMETER=VALUE]...]

Prints a stack's outputs and its processor's environment. Given a built template, it first does what `sam deploy`
does, in a fraction of the time: it creates the stack, or updates it and keeps the parameters that are not given.
"""

import contextlib
import hashlib
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import WaiterError
from samtranslator.yaml_helper import yaml_parse

BUCKET = "lab-code"


def upload_code(template: dict[str, Any], folder: Path) -> None:
    s3 = boto3.client("s3")
    with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
        s3.create_bucket(Bucket=BUCKET, CreateBucketConfiguration={"LocationConstraint": s3.meta.region_name})
    for name, resource in template["Resources"].items():
        if resource["Type"] == "AWS::Serverless::Function":
            archive = shutil.make_archive(name, "zip", folder / resource["Properties"]["CodeUri"])
            code = Path(archive).read_bytes()
            # CloudFormation updates a function's code only when its key changes.
            key = hashlib.sha256(code).hexdigest()
            s3.put_object(Bucket=BUCKET, Key=key, Body=code)
            resource["Properties"]["CodeUri"] = f"s3://{BUCKET}/{key}"


def deploy_stack(template: dict[str, Any], name: str, parameters: dict[str, str]) -> None:
    cloudformation = boto3.client("cloudformation")
    existing = [stack for stack in cloudformation.describe_stacks()["Stacks"] if stack["StackName"] == name]
    previous = {parameter["ParameterKey"] for stack in existing for parameter in stack["Parameters"]}
    kept = [{"ParameterKey": key, "UsePreviousValue": True} for key in previous - parameters.keys()]
    given = [{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()]
    deploy = cloudformation.update_stack if existing else cloudformation.create_stack
    deploy(
        StackName=name,
        TemplateBody=json.dumps(template),
        Parameters=[*kept, *given],
        Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
    )
    waiter = cloudformation.get_waiter("stack_update_complete" if existing else "stack_create_complete")
    try:
        waiter.wait(StackName=name, WaiterConfig={"Delay": 1})
    except WaiterError as error:
        events = cloudformation.describe_stack_events(StackName=name)["StackEvents"]
        failures = [event for event in events if event["ResourceStatus"].endswith("_FAILED")]
        reasons = [f"{event['LogicalResourceId']}: {event.get('ResourceStatusReason')}" for event in failures]
        sys.exit("\n".join([str(error), *reasons]))


def main(name: str, path: str | None = None, *parameters: str) -> None:
    if path:
        template = yaml_parse(Path(path).read_text(encoding="utf-8"))
        upload_code(template, Path(path).parent)
        deploy_stack(template, name, dict(parameter.split("=", 1) for parameter in parameters))
    (stack,) = boto3.client("cloudformation").describe_stacks(StackName=name)["Stacks"]
    outputs = {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}
    processor = boto3.client("lambda").get_function_configuration(FunctionName=outputs["ProcessorFunction"])
    json.dump({**outputs, "FunctionEnvironment": processor["Environment"]["Variables"]}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
