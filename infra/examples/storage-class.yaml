# For the setting storage.class = "berth-disks". It needs the EBS CSI driver.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: berth-disks
# In EKS Auto Mode it is ebs.csi.eks.amazonaws.com.
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  type: gp3
  encrypted: "true"
