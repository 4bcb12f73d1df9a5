apiVersion: v1
kind: Service
metadata:
  name: writeskew
spec:
  selector: { app.kubernetes.io/name: writeskew }
  ports:
    - { name: http, port: 80, targetPort: http }
