# ALBERT's pretraining on two p5.48xlarge, with EFA and FSx for Lustre.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - fsx.yaml
patches:
  - path: coordinator.yaml
  - path: workers.yaml
