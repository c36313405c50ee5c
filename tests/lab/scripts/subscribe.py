"""Usage: subscribe.py TOPIC_ARN NAME [EMAIL]

Subscribes a new queue to the topic, and prints its URL. With an address, the queue gets the filter of that address's
subscription, since the lab sends no email.
"""

import json
import sys

import boto3


def main(topic: str, name: str, email: str | None = None) -> None:
    sns, sqs = boto3.client("sns"), boto3.client("sqs")
    url = sqs.create_queue(QueueName=name)["QueueUrl"]
    queue = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    statement = {
        "Effect": "Allow",
        "Principal": {"Service": "sns.amazonaws.com"},
        "Action": "sqs:SendMessage",
        "Resource": queue,
        "Condition": {"ArnEquals": {"aws:SourceArn": topic}},
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": policy})
    attributes = {"RawMessageDelivery": "true"}
    if email:
        subscriptions = sns.list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]
        (arn,) = [
            one["SubscriptionArn"] for one in subscriptions if (one["Protocol"], one["Endpoint"]) == ("email", email)
        ]
        attributes["FilterPolicy"] = sns.get_subscription_attributes(SubscriptionArn=arn)["Attributes"]["FilterPolicy"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue, Attributes=attributes)
    print(url)


if __name__ == "__main__":
    main(*sys.argv[1:])
