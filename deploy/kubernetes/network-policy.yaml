# Only the cluster's own pods may take part, as --network trusted needs. Give a client's pod the label
# app.kubernetes.io/name=lockstep. The status port, which asks for the token, is open to all.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lockstep
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: lockstep}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: lockstep}
    - ports:
        - port: 7780
