apiVersion: v1
kind: ServiceAccount
metadata: {name: submitter, namespace: tokext}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: submitter, namespace: tokext}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tokext-submitter}
subjects:
  - {kind: ServiceAccount, name: submitter, namespace: tokext}
