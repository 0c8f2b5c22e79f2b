# The plain form of the chart, with its default values. Name your image in an overlay: see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - chart/files/crds/httpscaledobjects.yaml
  - chart/files/crds/interceptorroutes.yaml
  - chart/files/crds/remoteservices.yaml
  - chart/files/crds/routepolicies.yaml
  - manifests.yaml
