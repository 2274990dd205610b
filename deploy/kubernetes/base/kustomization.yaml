# Two pods of one rank each, on CPUs. Give each job a namespace of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
secretGenerator:
  # Replace it in your overlay. Without a token nothing starts.
  - name: halay
    literals: [token=]
    options: {disableNameSuffixHash: true}
