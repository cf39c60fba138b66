# Write a token into the file `token` here, name your image below, and run: kubectl apply --kustomize .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - coordinator.yaml
  - workers.yaml
  - data.yaml
  - network-policy.yaml
secretGenerator:
  - name: lockstep-token
    files:
      - token
images:
  - name: lockstep
    newName: lockstep
    newTag: 0.2.0
