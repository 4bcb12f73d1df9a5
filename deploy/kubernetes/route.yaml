# Gateway API: serves writeskew under /writeskew/ on a Gateway that your cluster already has.
# That Gateway holds the TLS certificate. The service has no authentication and no rate limit, so
# attach your Gateway's own policies for both to this route, and let OPTIONS pass without credentials.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: writeskew
spec:
  parentRefs:
    - { name: tools, namespace: gateways, sectionName: https }
  hostnames: [tools.example.com]
  rules:
    # The page's own addresses are relative, so it needs the final slash.
    - matches:
        - path: { type: Exact, value: /writeskew }
      filters:
        - type: RequestRedirect
          requestRedirect:
            path: { type: ReplaceFullPath, replaceFullPath: /writeskew/ }
            statusCode: 301
    - matches:
        - path: { type: PathPrefix, value: /writeskew }
      filters:
        - type: URLRewrite
          urlRewrite:
            path: { type: ReplacePrefixMatch, replacePrefixMatch: / }
        - type: RequestHeaderModifier
          requestHeaderModifier:
            set:
              - { name: X-Forwarded-Prefix, value: /writeskew }
      backendRefs:
        - { name: writeskew, port: 80 }
      timeouts:
        request: 35s
