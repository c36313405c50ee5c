"""Usage: sign_in.py NAME [POLICY_ARN]...

Prints the user id and the keys of a session called NAME, of a role that has these policies and no others. The same
arguments give the same role, and so the same user id.
"""

import contextlib
import json
import sys
import uuid

import boto3

# The longest that AWS allows.
SESSION_SECONDS = 12 * 60 * 60


def main(name: str, *policies: str) -> None:
    iam, sts = boto3.client("iam"), boto3.client("sts")
    anyone = {"AWS": f"arn:aws:iam::{sts.get_caller_identity()['Account']}:root"}
    trust = {
        "Version": "2012-10-17",
        "Statement": [{"Effect": "Allow", "Principal": anyone, "Action": "sts:AssumeRole"}],
    }
    role = f"people-{uuid.uuid5(uuid.NAMESPACE_OID, ' '.join([name, *policies]))}"
    with contextlib.suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_role(RoleName=role, AssumeRolePolicyDocument=json.dumps(trust), MaxSessionDuration=SESSION_SECONDS)
    for policy in policies:
        iam.attach_role_policy(RoleName=role, PolicyArn=policy)
    arn = iam.get_role(RoleName=role)["Role"]["Arn"]
    session = sts.assume_role(RoleArn=arn, RoleSessionName=name, DurationSeconds=SESSION_SECONDS)
    keys = {key: session["Credentials"][key] for key in ("AccessKeyId", "SecretAccessKey", "SessionToken")}
    json.dump({"UserId": session["AssumedRoleUser"]["AssumedRoleId"], **keys}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
