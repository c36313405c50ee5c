"""ministack, which here also tells functions who called them, as AWS does.

Left alone, it gives the account as the sender of every message, no identity to a function behind a URL, and a URL
under Amazon's domain. Nor does it know the condition sns:Protocol.
"""

import os
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from ministack import app
from ministack.core import iam_actions, iam_evaluator
from ministack.core.iam_evaluator import pin_request_origin, resolve_caller_identity
from ministack.core.router import extract_access_key_id
from ministack.services import lambda_svc, sqs
from ministack.services.cloudformation import provisioners

Json = dict[str, Any]
sender: ContextVar[Json | None] = ContextVar("sender", default=None)
protocol: ContextVar[str | None] = ContextVar("protocol", default=None)


def caller(headers: Json) -> Json | None:
    identity: Json | None = resolve_caller_identity(extract_access_key_id(headers))
    return identity and {key: identity[key] for key in ("accessKey", "accountId", "userArn", "userId")}


def with_identity(build: Callable[..., Json]) -> Callable[..., Json]:
    def event(*arguments: Any, **options: Any) -> Json:
        built = build(*arguments, **options)
        if identity := caller(built["headers"]):
            built["requestContext"]["authorizer"] = {"iam": identity}
        return built

    return event


def noting_sender(handle: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    async def request(method: str, path: str, headers: Json, *rest: Any) -> Any:
        sender.set(caller(headers))
        return await handle(method, path, headers, *rest)

    return request


def with_sender(build: Callable[..., Json]) -> Callable[..., Json]:
    def attributes(*arguments: Any) -> Json:
        identity = sender.get()
        return build(*arguments) | ({"SenderId": identity["userId"]} if identity else {})

    return attributes


def delivering_sender(run: Callable[..., Any]) -> Callable[..., Any]:
    def batch(mapping: Json, function: Json, event: Json, messages: list[Json], *rest: Any) -> Any:
        for record, message in zip(event["Records"], messages, strict=True):
            record["attributes"]["SenderId"] = message["sys"]["SenderId"]
        return run(mapping, function, event, messages, *rest)

    return batch


def on_loopback(describe: Callable[[Json], Json]) -> Callable[[Json], Json]:
    def attributes(config: Json) -> Json:
        url_id = lambda_svc._function_url_id(config["FunctionUrl"])
        return describe(config) | {"FunctionUrl": f"{os.environ['AWS_ENDPOINT_URL']}/_aws/lambda-url/{url_id}/"}

    return attributes


def as_number(limit: Callable[..., Any]) -> Callable[..., int]:
    """CloudFormation turns a parameter into the number that a property wants. ministack leaves it as text."""
    return lambda *arguments: int(limit(*arguments))


def noting_protocol(resource: Callable[..., str]) -> Callable[..., str]:
    def arn(service: str, method: str, path: str, headers: Json, body: bytes, query: Json, *rest: Any) -> str:
        protocol.set(query.get("Protocol", [None])[0])
        return resource(service, method, path, headers, body, query, *rest)

    return arn


def with_protocol(resolve: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    return lambda key, context: protocol.get() if key.lower() == "sns:protocol" else resolve(key, context)


if __name__ == "__main__":
    iam_actions.extract_resource_arn = noting_protocol(iam_actions.extract_resource_arn)
    iam_evaluator._resolve_condition_key = with_protocol(iam_evaluator._resolve_condition_key)
    lambda_svc._build_function_url_event = with_identity(lambda_svc._build_function_url_event)
    sqs.handle_request = noting_sender(sqs.handle_request)
    sqs._build_send_sys_attrs = with_sender(sqs._build_send_sys_attrs)
    lambda_svc._run_sqs_batch = delivering_sender(lambda_svc._run_sqs_batch)
    lambda_svc._sqs_esm_concurrency = as_number(lambda_svc._sqs_esm_concurrency)
    provisioners._lambda_url_attributes = on_loopback(provisioners._lambda_url_attributes)
    # Policies that insist on TLS, such as that of the CDK's bucket, would refuse every request.
    app.pin_request_origin = lambda address, _: pin_request_origin(address, True)
    app.main()
