# Steps may run a model's own code, so they get no access to the API at all.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokext-step
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokext-orchestrator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tokext-orchestrator
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # The run's ZenML token, whose name is not known beforehand.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tokext-orchestrator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tokext-orchestrator}
subjects:
  - {kind: ServiceAccount, name: tokext-orchestrator}
---
# Bind this to whoever calls `tokext run` or `tokext schedule`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tokext-submitter
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [create, get, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, patch, delete]
