// An example app. Its inputs are context values: cdk deploy -c clusterName=... -c clusterEndpoint=... -c clusterCa=...
import { App, CfnOutput, Stack } from "aws-cdk-lib";
import { AccountRootPrincipal, Role } from "aws-cdk-lib/aws-iam";

import { Berth, type BerthProps } from "./berth";

const app = new App();

function optional(key: string): string | undefined {
  const value: unknown = app.node.tryGetContext(key);
  if (value !== undefined && typeof value !== "string") {
    throw new Error(`The context value ${key} must be a string, not ${JSON.stringify(value)}.`);
  }
  return value;
}

function required(key: string): string {
  const value = optional(key);
  if (value === undefined) {
    throw new Error(`Give -c ${key}=VALUE. \`aws eks describe-cluster\` prints it.`);
  }
  return value;
}

// -c gives JSON as a string, while cdk.context.json may hold the object itself.
function parameters(): BerthProps["parameters"] {
  const given: unknown = app.node.tryGetContext("parameters") ?? {};
  const value: unknown = typeof given === "string" ? JSON.parse(given) : given;
  if (typeof value !== "object" || value === null || Array.isArray(value)) {
    throw new Error('The context value parameters must be an object, such as {"LogRetentionDays": "90"}.');
  }
  return value as BerthProps["parameters"];
}

const stack = new Stack(app, optional("stack") ?? "berth");
const berth = new Berth(stack, "Berth", {
  clusterName: required("clusterName"),
  clusterEndpoint: required("clusterEndpoint"),
  clusterCertificateAuthority: required("clusterCa"),
  parameters: parameters(),
  build: optional("build"),
});

// A session's name is its owner's name in berth, so nobody may choose another's.
const developers = new Role(stack, "Developers", {
  assumedBy: new AccountRootPrincipal().withConditions({ StringLike: { "sts:RoleSessionName": "${aws:username}" } }),
  managedPolicies: [berth.userPolicy],
});
new CfnOutput(stack, "DevelopersRoleArn", { value: developers.roleArn });
