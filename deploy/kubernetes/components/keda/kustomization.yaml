# Needs KEDA 2.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - scaled-object.yaml

patches:
  # Otherwise every `apply` would undo the scaling.
  - target: {kind: Deployment, name: streamer}
    patch: |
      - {op: remove, path: /spec/replicas}
