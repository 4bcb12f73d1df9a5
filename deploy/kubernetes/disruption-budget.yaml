apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: writeskew
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: writeskew }
