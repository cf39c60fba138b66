# Model servers that follow a run in a bucket. Name your image and your run below, and then:
#   kubectl create secret generic lockstep-serve-token --from-file=token
#   kubectl create secret generic lockstep-aws --from-env-file=aws.env
#   kubectl apply --filename serve.yaml
apiVersion: v1
kind: Service
metadata:
  name: lockstep-serve
spec:
  selector: {app.kubernetes.io/name: lockstep-serve}
  ports:
    - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: lockstep-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lockstep-serve}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7700
        runAsGroup: 7700
        fsGroup: 7700
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: lockstep:0.2.0
          args: [serve, "s3://models/clicks/exports", --watch, "s3://models/clicks/exports", --name, clicks,
                 --listen, "0.0.0.0:8000", --token-file, /etc/lockstep/token]
          env:
            - {name: LOCKSTEP_CACHE_DIR, value: /cache}
            - {name: LOCKSTEP_CACHE_LIMIT, value: 10GB}
          envFrom:
            - secretRef: {name: lockstep-aws, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          # It listens once it has fetched and checked the model.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: token, mountPath: /etc/lockstep, readOnly: true}
      volumes:
        - name: cache
          emptyDir: {}
        - name: token
          secret: {secretName: lockstep-serve-token, defaultMode: 0440}
