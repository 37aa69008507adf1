# Replicas of the 0.8B model on CPUs. docs/deployment.md says how to make the two secrets.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: juece
spec:
  replicas: 2
  selector:
    matchLabels: {app: juece}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  progressDeadlineSeconds: 1200
  template:
    metadata:
      labels: {app: juece}
    spec:
      terminationGracePeriodSeconds: 140 # the pause before SIGTERM, the drain, and time to exit
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: juece}
      containers:
        - name: juece
          image: juece:0.2.0
          env:
            - {name: JUECE_SERVE_MODEL, value: quincyqiang/chinese-decision-unified-0.8b}
            - {name: JUECE_SERVE_CACHE_MB, value: "1024"}
            - {name: JUECE_SERVE_DRAIN_SECONDS, value: "120"}
            - {name: JUECE_SERVE_HEALTH_PORT, value: "50052"}
            - {name: JUECE_SERVE_TLS_CERT, value: /secrets/tls.crt}
            - {name: JUECE_SERVE_TLS_KEY, value: /secrets/tls.key}
            - {name: JUECE_SERVE_API_KEY_FILE, value: /secrets/keys.txt}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: https, containerPort: 8787}
            - {name: health, containerPort: 50052}
          resources:
            # The CPU limit sets the number of threads. The memory holds the weights even in float32.
            requests: {cpu: "4", memory: 6Gi}
            limits: {cpu: "4", memory: 6Gi}
          startupProbe: # the ports answer once the model is downloaded and loaded
            grpc: {port: 50052}
            periodSeconds: 5
            failureThreshold: 180
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe: # slow, since the server replaces its own workers
            grpc: {port: 50052}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 9
          lifecycle:
            preStop:
              sleep: {seconds: 10} # until the pod has left the service's name
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          projected:
            sources:
              - secret: {name: juece-tls}
              - secret: {name: juece-keys}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
# Headless, so that the name leads to every ready pod. Behind one cluster address a client would use one pod.
apiVersion: v1
kind: Service
metadata:
  name: juece
spec:
  clusterIP: None
  selector: {app: juece}
  ports:
    - {name: grpc, port: 50051}
    - {name: https, port: 8787}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: juece
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: juece}
