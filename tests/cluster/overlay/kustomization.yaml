# deploy/ as it is, but for the images: nothing can be pulled here, and ours holds both servers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../../deploy, submitter.yaml]
images:
  - {name: zenmldocker/zenml-server, newName: registry.invalid/tokext, newTag: "1"}
  - {name: registry.example.com/tokext, newName: registry.invalid/tokext, newTag: "1"}
