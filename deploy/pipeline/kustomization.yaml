apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokext
resources: [namespace.yaml, rbac.yaml, cache.yaml]
