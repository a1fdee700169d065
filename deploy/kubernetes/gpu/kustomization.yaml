apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../base]

patches:
  - path: deployment.yaml
  - target: { kind: HorizontalPodAutoscaler }
    patch: |
      - { op: replace, path: /spec/maxReplicas, value: 4 }

images:
  - name: labelassign
    newName: labelassign # where you pushed the image
    newTag: gpu
