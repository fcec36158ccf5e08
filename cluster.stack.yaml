# What cluster.yaml needs in an AWS account, as a CloudFormation stack. See docs/clusters.md.
AWSTemplateFormatVersion: "2010-09-09"
Description: A bucket, a security group and two roles for a harness cluster in the default VPC

Parameters:
  SshFrom:
    Type: String
    Description: The addresses that may reach SSH, such as 203.0.113.7/32
    AllowedPattern: '(\d{1,3}\.){3}\d{1,3}/(1[6-9]|2\d|3[0-2])'

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain  # it holds the results
    UpdateReplacePolicy: Retain
    Properties:
      LifecycleConfiguration:
        Rules:  # what a node was uploading when it was taken away
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}

  Group:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH from one place, and anything between the nodes
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {Fn::GetAtt: [Group, GroupId]}
      SourceSecurityGroupId: {Fn::GetAtt: [Group, GroupId]}
      IpProtocol: "-1"

  UseBucket:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: [{Fn::Sub: "${Bucket.Arn}"}, {Fn::Sub: "${Bucket.Arn}/*"}]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: [{Ref: UseBucket}]
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: [{Ref: UseBucket}, arn:aws:iam::aws:policy/AmazonEC2FullAccess]
      Policies:
        - PolicyName: start-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: iam:PassRole, Resource: {Fn::GetAtt: [WorkerRole, Arn]}}
              - {Effect: Allow, Action: ssm:GetParameters, Resource: "arn:aws:ssm:*::parameter/aws/service/*"}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: harness-worker, Roles: [{Ref: WorkerRole}]}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: harness-head, Roles: [{Ref: HeadRole}]}

Outputs:
  Bucket: {Value: {Ref: Bucket}}
  SecurityGroup: {Value: {Fn::GetAtt: [Group, GroupId]}}
