AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: berth, serverless GPU reservations for an EKS cluster

Parameters:
  ClusterName:
    Type: String
    Description: The EKS cluster whose hosts are lent out.
  ClusterEndpoint:
    Type: String
    Description: cluster.endpoint, from `aws eks describe-cluster`.
    AllowedPattern: https://.+
  ClusterCertificateAuthority:
    Type: String
    Description: cluster.certificateAuthority.data, from `aws eks describe-cluster`.
  Namespace:
    Type: String
    Description: The namespace that infra/kubernetes creates for berth's pods.
    Default: berth
    AllowedPattern: "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
  Architecture:
    Type: String
    Description: The functions' processor. sam build must be given the same value.
    Default: x86_64
    AllowedValues: [x86_64, arm64]
  SubnetIds:
    Type: CommaDelimitedList
    Description: For a cluster whose endpoint is private, or open only to some addresses. These subnets must reach it, DynamoDB, SQS, SNS, any webhooks, and GitHub.
    Default: ""
  SecurityGroupIds:
    Type: CommaDelimitedList
    Description: With SubnetIds, groups that the cluster's endpoint admits on port 443.
    Default: ""
  AlarmTopicArn:
    Type: String
    Description: An SNS topic for the alarms. Without one, they show only in CloudWatch.
    Default: ""
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 3653]
  GpuDev:
    Type: String
    Description: Serve the gpu-dev client, in one installation per account and region. See docs/operators/gpu-dev.md.
    Default: disabled
    AllowedValues: [disabled, enabled, with-proxy]
  CreateAccessEntries:
    Type: String
    Description: With false, put both functions' roles in the group berth:NAMESPACE yourself.
    Default: "true"
    AllowedValues: ["true", "false"]
  WatchSeconds:
    Type: Number
    Description: How long the reconciler watches pods that are starting or ending, after a tick or a wake-up.
    Default: 45
    MinValue: 0
    MaxValue: 90
  QueueConcurrency:
    Type: Number
    Description: The most processors that run at once, and the most woken reconcilers.
    Default: 5
    MinValue: 2
    MaxValue: 1000
  JobRetentionDays:
    Type: Number
    Description: How long jobs' folders, logs and results are kept. A job must start within this time of its upload.
    Default: 30
    MinValue: 1

Rules:
  SubnetsNeedSecurityGroups:
    Assertions:
      - AssertDescription: Give SecurityGroupIds with SubnetIds.
        Assert:
          Fn::Or:
            - Fn::EachMemberEquals: [!Ref SubnetIds, ""]
            - Fn::Not: [{ "Fn::EachMemberEquals": [!Ref SecurityGroupIds, ""] }]

Conditions:
  WithAccessEntries: !Equals [!Ref CreateAccessEntries, "true"]
  WithGpuDev: !Not [!Equals [!Ref GpuDev, disabled]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  WithAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    MemorySize: 512
    Architectures: [!Ref Architecture]
    Environment:
      Variables:
        BERTH_TABLE: !Ref Table
        BERTH_WAKE_QUEUE_URL: !Ref WakeQueue
        BERTH_JOB_BUCKET: !Ref JobBucket
        BERTH_EVENT_TOPIC: !Ref EventTopic
        # A label value, so the stack's name must not be longer than 63 characters.
        BERTH_INSTALLATION: !Ref AWS::StackName
        BERTH_NAMESPACE: !Ref Namespace
        BERTH_CLUSTER_NAME: !Ref ClusterName
        BERTH_CLUSTER_ENDPOINT: !Ref ClusterEndpoint
        BERTH_CLUSTER_CA: !Ref ClusterCertificateAuthority
        BERTH_GPU_DEV: !Ref GpuDev
        BERTH_WATCH_SECONDS: !Ref WatchSeconds

Resources:
  Table:
    Type: AWS::DynamoDB::Table
    # Running pods outlive the stack, and the table is the only account of them.
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - { AttributeName: pk, AttributeType: S }
        - { AttributeName: sk, AttributeType: S }
      KeySchema:
        - { AttributeName: pk, KeyType: HASH }
        - { AttributeName: sk, KeyType: RANGE }
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }
      TimeToLiveSpecification: { AttributeName: expires, Enabled: true }

  JobBucket:
    Type: AWS::S3::Bucket
    # It may hold the only copy of users' results. It empties itself within JobRetentionDays.
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: { SSEAlgorithm: AES256 }
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - { Id: retention, Status: Enabled, ExpirationInDays: !Ref JobRetentionDays }

  JobBucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref JobBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt JobBucket.Arn, !Sub "${JobBucket.Arn}/*"]
            Condition: { Bool: { "aws:SecureTransport": "false" } }

  EventTopic:
    Type: AWS::SNS::Topic
    Properties:
      DisplayName: berth

  # Each visibility timeout is six times its function's timeout, as the Lambda guide advises.
  RequestQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !If [WithGpuDev, pytorch-gpu-dev-reservation-queue, !Ref AWS::NoValue]
      VisibilityTimeout: 360
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt RequestDeadLetterQueue.Arn
        maxReceiveCount: 5

  RequestDeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600

  WakeQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 720
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt WakeDeadLetterQueue.Arn
        maxReceiveCount: 5

  WakeDeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600

  Processor:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: processor }
    Properties:
      Description: Records each request and starts those that fit
      CodeUri: functions/processor
      Timeout: 60
      Role: !GetAtt ProcessorRole.Arn
      LoggingConfig: { LogGroup: !Ref ProcessorLogs }
      VpcConfig: !If [InVpc, { SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds }, !Ref AWS::NoValue]
      Events:
        Requests:
          Type: SQS
          Properties:
            Queue: !GetAtt RequestQueue.Arn
            BatchSize: 10
            ScalingConfig: { MaximumConcurrency: !Ref QueueConcurrency }
            FunctionResponseTypes: [ReportBatchItemFailures]

  Reconciler:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: reconciler }
    Properties:
      Description: Makes reservations active, ends them and admits queued requests
      CodeUri: functions/reconciler
      Timeout: 120
      Role: !GetAtt ReconcilerRole.Arn
      LoggingConfig: { LogGroup: !Ref ReconcilerLogs }
      VpcConfig: !If [InVpc, { SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds }, !Ref AWS::NoValue]
      # The next tick comes sooner than a retry would.
      EventInvokeConfig: { MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60 }
      Events:
        Tick:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)
        WakeUps:
          Type: SQS
          Properties:
            Queue: !GetAtt WakeQueue.Arn
            BatchSize: 10
            # Not reserved concurrency, which would throttle ticks too, and which a new account's quota refuses.
            ScalingConfig: { MaximumConcurrency: !Ref QueueConcurrency }

  Api:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: api }
    Properties:
      Description: The HTTP API
      CodeUri: functions/api
      Timeout: 30
      Role: !GetAtt ApiRole.Arn
      LoggingConfig: { LogGroup: !Ref ApiLogs }

  ApiFunctionUrl:
    Type: AWS::Lambda::Url
    Properties:
      TargetFunctionArn: !GetAtt Api.Arn
      AuthType: AWS_IAM

  ApiLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  ProcessorLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  ReconcilerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  # TransactWriteItems is not an IAM action: each item of a transaction needs its own.
  TableAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - dynamodb:BatchGetItem
              - dynamodb:DeleteItem
              - dynamodb:PutItem
              - dynamodb:Query
              - dynamodb:Scan
            Resource: !GetAtt Table.Arn

  # A grant has no more rights than the function that signs it.
  PodGrants:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "s3:GetObject", Resource: !Sub "${JobBucket.Arn}/folders/*" }
          - { Effect: Allow, Action: "s3:PutObject", Resource: !Sub "${JobBucket.Arn}/jobs/*" }
          # Without this, S3 answers "access denied" for a folder that has expired.
          - { Effect: Allow, Action: "s3:ListBucket", Resource: !GetAtt JobBucket.Arn }

  # Lambda makes a function's network interfaces with the function's role.
  VpcAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: InVpc
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - ec2:AssignPrivateIpAddresses
              - ec2:CreateNetworkInterface
              - ec2:DeleteNetworkInterface
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribeSubnets
              - ec2:UnassignPrivateIpAddresses
            Resource: "*"

  ProcessorRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref TableAccess
        - !Ref PodGrants
        - !If [InVpc, !Ref VpcAccess, !Ref AWS::NoValue]
        - !If [WithGpuDev, !Ref GpuDevTableAccess, !Ref AWS::NoValue]
      Policies:
        - PolicyName: processor
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
                Resource: !GetAtt RequestQueue.Arn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt WakeQueue.Arn
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt ProcessorLogs.Arn

  ReconcilerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref TableAccess
        - !Ref PodGrants
        - !If [InVpc, !Ref VpcAccess, !Ref AWS::NoValue]
        - !If [WithGpuDev, !Ref GpuDevTableAccess, !Ref AWS::NoValue]
      Policies:
        - PolicyName: reconciler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # It sends a wake-up when it records a gpu-dev group that the processor left unfinished.
              - Effect: Allow
                Action: ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage", "sqs:SendMessage"]
                Resource: !GetAtt WakeQueue.Arn
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt ReconcilerLogs.Arn
              - { Effect: Allow, Action: "sns:Publish", Resource: !Ref EventTopic }

  ApiRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns: [!Ref TableAccess]
      Policies:
        - PolicyName: api
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt WakeQueue.Arn
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt ApiLogs.Arn
              # For berth notify. No other protocol, so that no request can have events sent to a URL.
              - Effect: Allow
                Action: sns:Subscribe
                Resource: !Ref EventTopic
                Condition: { StringEquals: { "sns:Protocol": email } }
              - { Effect: Allow, Action: "s3:PutObject", Resource: !Sub "${JobBucket.Arn}/folders/*" }
              - { Effect: Allow, Action: "s3:GetObject", Resource: !Sub "${JobBucket.Arn}/jobs/*" }
              - { Effect: Allow, Action: "s3:ListBucket", Resource: !GetAtt JobBucket.Arn }

  UserPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Reserve GPUs with berth
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: lambda:InvokeFunctionUrl
            Resource: !GetAtt Api.Arn
            Condition: { StringEquals: { "lambda:FunctionUrlAuthType": AWS_IAM } }
          # Without the condition, a user could invoke the function with an event of their own, and pose as anyone.
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !GetAtt Api.Arn
            Condition: { Bool: { "lambda:InvokedViaFunctionUrl": "true" } }
          - Effect: Allow
            Action: ["sqs:GetQueueUrl", "sqs:SendMessage"]
            Resource: !GetAtt RequestQueue.Arn
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*

  AdminPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Change berth's settings and look after it. It goes with the user policy.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # The other partitions hold users' variables.
          - Effect: Allow
            Action: ["dynamodb:BatchGetItem", "dynamodb:PutItem"]
            Resource: !GetAtt Table.Arn
            Condition: { "ForAllValues:StringEquals": { "dynamodb:LeadingKeys": [installation] } }
          - Effect: Allow
            Action: sqs:SendMessage
            Resource: !GetAtt WakeQueue.Arn
          # No redrive: it would give a user's message a new id, and send it on behalf of an admin.
          - Effect: Allow
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:GetQueueAttributes
              - sqs:PurgeQueue
              - sqs:ReceiveMessage
            Resource: !GetAtt RequestDeadLetterQueue.Arn

  # What the gpu-dev client reads. They are derived from Table, so nothing is lost with them.
  GpuDevReservations:
    Type: AWS::DynamoDB::Table
    Condition: WithGpuDev
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      TableName: pytorch-gpu-dev-reservations
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{ AttributeName: reservation_id, KeyType: HASH }]
      AttributeDefinitions:
        - { AttributeName: reservation_id, AttributeType: S }
        - { AttributeName: user_id, AttributeType: S }
        - { AttributeName: status, AttributeType: S }
        - { AttributeName: gpu_type, AttributeType: S }
      TimeToLiveSpecification: { AttributeName: expires, Enabled: true }
      GlobalSecondaryIndexes:
        - IndexName: UserIndex
          KeySchema: [{ AttributeName: user_id, KeyType: HASH }]
          Projection: { ProjectionType: ALL }
        - IndexName: UserStatusIndex
          KeySchema: [{ AttributeName: user_id, KeyType: HASH }, { AttributeName: status, KeyType: RANGE }]
          Projection: { ProjectionType: ALL }
        - IndexName: StatusIndex
          KeySchema: [{ AttributeName: status, KeyType: HASH }]
          Projection: { ProjectionType: ALL }
        - IndexName: StatusGpuTypeIndex
          KeySchema: [{ AttributeName: status, KeyType: HASH }, { AttributeName: gpu_type, KeyType: RANGE }]
          Projection: { ProjectionType: ALL }

  GpuDevAvailability:
    Type: AWS::DynamoDB::Table
    Condition: WithGpuDev
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      TableName: pytorch-gpu-dev-gpu-availability
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{ AttributeName: gpu_type, KeyType: HASH }]
      AttributeDefinitions:
        - { AttributeName: gpu_type, AttributeType: S }

  GpuDevDisks:
    Type: AWS::DynamoDB::Table
    Condition: WithGpuDev
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      TableName: pytorch-gpu-dev-disks
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{ AttributeName: user_id, KeyType: HASH }, { AttributeName: disk_name, KeyType: RANGE }]
      AttributeDefinitions:
        - { AttributeName: user_id, AttributeType: S }
        - { AttributeName: disk_name, AttributeType: S }
      TimeToLiveSpecification: { AttributeName: expires, Enabled: true }

  GpuDevTableAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: WithGpuDev
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:Query", "dynamodb:Scan"]
            Resource:
              - !GetAtt GpuDevReservations.Arn
              - !Sub ${GpuDevReservations.Arn}/index/*
              - !GetAtt GpuDevAvailability.Arn
              - !GetAtt GpuDevDisks.Arn

  GpuDevUserPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: WithGpuDev
    Properties:
      Description: Reserve GPUs with the gpu-dev client
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["dynamodb:GetItem", "dynamodb:Query", "dynamodb:Scan"]
            Resource:
              - !GetAtt GpuDevReservations.Arn
              - !Sub ${GpuDevReservations.Arn}/index/*
              - !GetAtt GpuDevAvailability.Arn
              - !GetAtt GpuDevDisks.Arn
          - Effect: Allow
            Action: ["sqs:GetQueueAttributes", "sqs:GetQueueUrl", "sqs:SendMessage"]
            Resource: !GetAtt RequestQueue.Arn

  ProcessorAccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: WithAccessEntries
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt ProcessorRole.Arn
      KubernetesGroups: [!Sub "berth:${Namespace}"]

  ReconcilerAccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: WithAccessEntries
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt ReconcilerRole.Arn
      KubernetesGroups: [!Sub "berth:${Namespace}"]

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: berth could not read or record a request. See docs/operators/troubleshooting.md.
      AlarmActions: !If [WithAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{ Name: QueueName, Value: !GetAtt RequestDeadLetterQueue.QueueName }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  ProcessorErrorAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: berth's processor keeps failing. Read its log, and run berth doctor.
      AlarmActions: !If [WithAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref Processor }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  ReconcilerErrorAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: berth's reconciler keeps failing. Read its log, and run berth doctor.
      AlarmActions: !If [WithAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref Reconciler }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  ApiErrorAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: berth's api keeps failing. Read its log, and run berth doctor.
      AlarmActions: !If [WithAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: AWS/Lambda
      # The function answers a failure with a 503, which Lambda counts as a successful invocation.
      MetricName: Url5xxCount
      Dimensions: [{ Name: FunctionName, Value: !Ref Api }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  # A throttled request is a 429, and never reaches the function. The other functions' throttles show as old
  # requests and a silent tick.
  ApiThrottleAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda keeps throttling berth's api. Raise the account's concurrency quota. See docs/operators/troubleshooting.md.
      AlarmActions: !If [WithAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{ Name: FunctionName, Value: !Ref Api }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  # It needs nothing of the processor, so it fires when that does not run at all. The threshold allows three deliveries.
  OldRequestAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A request to berth has been on its queue for 15 minutes. See docs/operators/troubleshooting.md.
      AlarmActions: !If [WithAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{ Name: QueueName, Value: !GetAtt RequestQueue.QueueName }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 900
      TreatMissingData: notBreaching

  SilentTickAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No tick of berth's has finished without a failure for five minutes, so leases may not end. Run berth doctor.
      AlarmActions: !If [WithAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: berth
      MetricName: Ticks
      Dimensions: [{ Name: Installation, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching

  # The processor reports these in its reply, so they are not among Lambda's errors.
  FailedMessageAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: berth's processor keeps returning messages to the queue. Read its log, and run berth doctor.
      AlarmActions: !If [WithAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: berth
      MetricName: FailedMessages
      Dimensions: [{ Name: Installation, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 600
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  ProblemAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A bad item, a quarantined host or another problem has lasted five minutes. Run berth doctor.
      AlarmActions: !If [WithAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: berth
      MetricName: Problems
      Dimensions: [{ Name: Installation, Value: !Ref AWS::StackName }]
      Statistic: Minimum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  OverdueLeaseAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A lease still holds its hosts 15 minutes after its grace period. Run berth doctor.
      AlarmActions: !If [WithAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Namespace: berth
      MetricName: OverdueSeconds
      Dimensions: [{ Name: Installation, Value: !Ref AWS::StackName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 900
      TreatMissingData: notBreaching

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "x": 0, "y": 0, "width": 8, "height": 6, "properties": {
            "title": "GPUs in use", "region": "${AWS::Region}", "period": 300, "metrics": [
              [{"expression": "SEARCH('{berth,Installation,Pool} Installation=\"${AWS::StackName}\" MetricName=\"GpusInUse\"', 'Average')"}],
              [{"expression": "SEARCH('{berth,Installation,Pool} Installation=\"${AWS::StackName}\" MetricName=\"Gpus\"', 'Average')"}]]}},
          {"type": "metric", "x": 8, "y": 0, "width": 8, "height": 6, "properties": {
            "title": "Requests in the queue", "region": "${AWS::Region}", "period": 300, "metrics": [
              [{"expression": "SEARCH('{berth,Installation,Pool} Installation=\"${AWS::StackName}\" MetricName=\"QueueDepth\"', 'Maximum')"}]]}},
          {"type": "metric", "x": 16, "y": 0, "width": 8, "height": 6, "properties": {
            "title": "Seconds in the queue", "region": "${AWS::Region}", "period": 300, "metrics": [
              [{"expression": "SEARCH('{berth,Installation,Pool} Installation=\"${AWS::StackName}\" MetricName=\"WaitSeconds\"', 'Average')"}]]}},
          {"type": "metric", "x": 0, "y": 6, "width": 8, "height": 6, "properties": {
            "title": "Seconds from grant to ready", "region": "${AWS::Region}", "period": 300, "metrics": [
              [{"expression": "SEARCH('{berth,Installation,Pool} Installation=\"${AWS::StackName}\" MetricName=\"ReadySeconds\"', 'Average')"}]]}},
          {"type": "metric", "x": 8, "y": 6, "width": 8, "height": 6, "properties": {
            "title": "EFA faults", "region": "${AWS::Region}", "period": 300, "metrics": [
              [{"expression": "SEARCH('{berth,Installation,Pool} Installation=\"${AWS::StackName}\" MetricName=\"EfaFaults\"', 'Sum')"}]]}},
          {"type": "alarm", "x": 16, "y": 6, "width": 8, "height": 6, "properties": {
            "title": "Alarms", "alarms": ["${DeadLetterAlarm.Arn}", "${SilentTickAlarm.Arn}",
              "${ProcessorErrorAlarm.Arn}", "${ReconcilerErrorAlarm.Arn}", "${ApiErrorAlarm.Arn}",
              "${ApiThrottleAlarm.Arn}", "${OldRequestAlarm.Arn}",
              "${FailedMessageAlarm.Arn}", "${ProblemAlarm.Arn}", "${OverdueLeaseAlarm.Arn}"]}}
        ]}

Outputs:
  ApiUrl:
    Description: The HTTP API. The berth command finds it here.
    Value: !GetAtt ApiFunctionUrl.FunctionUrl
  RequestQueueUrl:
    Description: Where requests are sent.
    Value: !Ref RequestQueue
  DeadLetterQueueUrl:
    Description: Requests that could not be read or recorded.
    Value: !Ref RequestDeadLetterQueue
  WakeQueueUrl:
    Description: Wake-ups for the reconciler. Users must not be able to write to it.
    Value: !Ref WakeQueue
  TableName:
    Description: Reservations, inventory and settings.
    Value: !Ref Table
  JobBucketName:
    Description: Jobs' folders, logs and results. Users need no right to it.
    Value: !Ref JobBucket
  EventTopicArn:
    Description: Every notification, as JSON. Subscribe your own queues and functions to it.
    Value: !Ref EventTopic
  UserPolicyArn:
    Description: Attach it to everyone who may reserve.
    Value: !Ref UserPolicy
  GpuDevUserPolicyArn:
    Condition: WithGpuDev
    Description: Attach it to everyone who uses the gpu-dev client.
    Value: !Ref GpuDevUserPolicy
  AdminPolicyArn:
    Description: Attach it, with the user policy, to those who run berth config and berth doctor.
    Value: !Ref AdminPolicy
  TablePolicyArn:
    Description: The functions' own rights to the whole table, which berth repair and berth replay need too.
    Value: !Ref TableAccess
  ProcessorFunction:
    Value: !Ref Processor
  ReconcilerFunction:
    Value: !Ref Reconciler
  ApiFunction:
    Value: !Ref Api
  Installation:
    Description: The value of the label berth.dev/installation on everything that this stack creates.
    Value: !Ref AWS::StackName
  Namespace:
    Value: !Ref Namespace
  ClusterEndpoint:
    Value: !Ref ClusterEndpoint
  KubernetesGroup:
    Description: The group that infra/kubernetes must grant its rights to.
    Value: !Sub "berth:${Namespace}"
