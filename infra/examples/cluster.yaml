# A cluster for berth. docs/operators/cluster.md has the steps. It has not been run on AWS.
# It starts with no GPU node; `eksctl scale nodegroup` or the cluster autoscaler adds them.
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: gpus
  region: us-east-2
  version: "1.34"
availabilityZones: [us-east-2a, us-east-2b]
accessConfig:
  # The stack's access entries need API or API_AND_CONFIG_MAP.
  authenticationMode: API_AND_CONFIG_MAP
iam:
  withOIDC: true
addons:
  - name: aws-ebs-csi-driver
    wellKnownPolicies: { ebsCSIController: true }
  # berth stops lending a host that it reports as unhealthy.
  - name: eks-node-monitoring-agent

managedNodeGroups:
  - name: system
    instanceType: m7i.large
    desiredCapacity: 2
    privateNetworking: true

  - name: h100
    instanceType: p5.48xlarge
    amiFamily: AmazonLinux2023
    minSize: 0
    desiredCapacity: 0
    maxSize: 4
    volumeSize: 500
    # Images, and homes without a disk, go on the instance's own NVMe disks, which are far quicker than its EBS volume.
    # Without singleProcessOOMKill, one process that runs out of memory takes sshd and every shell with it.
    overrideBootstrapCommand: |
      apiVersion: node.eks.aws/v1alpha1
      kind: NodeConfig
      spec:
        instance:
          localStorage: { strategy: RAID0 }
        kubelet:
          config: { singleProcessOOMKill: true }
    privateNetworking: true
    # EFA traffic cannot leave a zone.
    availabilityZones: [us-east-2a]
    # Attaches every EFA interface. It also installs an old device plugin that does not tolerate the taint below, so
    # replace that with the chart. It cannot launch p6-b300, whose first card has no EFA.
    efaEnabled: true
    securityGroups:
      # The output of security-group.yaml.
      attachIDs: [sg-0123456789abcdef0]
    taints:
      - { key: nvidia.com/gpu, value: "true", effect: NoSchedule }
    # The cluster autoscaler cannot guess the devices of a group that has no node, and would never grow it.
    propagateASGTags: true
    tags:
      k8s.io/cluster-autoscaler/node-template/resources/nvidia.com/gpu: "8"
      k8s.io/cluster-autoscaler/node-template/resources/vpc.amazonaws.com/efa: "32"
    # To use a capacity reservation in that zone. For a Capacity Block, also add the second line.
    # capacityReservation: { capacityReservationTarget: { capacityReservationID: cr-0123456789abcdef0 } }
    # instanceMarketOptions: { marketType: capacity-block }
