apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [deployment.yaml, service.yaml, autoscaler.yaml, disruption-budget.yaml]

labels:
  - pairs: { app.kubernetes.io/name: labelassign }

# There is no default token. Make one, which git ignores:
#   echo "token=$(openssl rand -hex 32)" > token.env
secretGenerator:
  - name: labelassign-token
    envs: [token.env]
    options:
      disableNameSuffixHash: true # training jobs name this secret too

images:
  - name: labelassign
    newName: labelassign # where you pushed the image
    newTag: cpu
