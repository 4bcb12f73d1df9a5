apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - route.yaml
images:
  - name: writeskew
    newName: registry.example.com/writeskew # Where you pushed the image
    newTag: "1"
