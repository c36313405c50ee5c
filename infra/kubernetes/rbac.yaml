# The stack's access entries put both functions in the group berth:NAMESPACE.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-inventory:berth
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list]
  # What a host has left depends on every pod on it, whoever owns them.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Only a disk's volume says which zone it is in.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get]
  # The devices that nodes offer through DRA, and who holds them.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-inventory:berth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-inventory:berth
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: berth:berth
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-reservations
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  # Each pod prints its use there, and its user's berth-release.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets, services]
    verbs: [get, list, create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, create, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, create, delete]
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [get, list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-reservations
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-reservations
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: berth:berth
