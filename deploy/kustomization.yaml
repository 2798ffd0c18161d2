# With servers of your own, apply `pipeline` alone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [pipeline, servers]
