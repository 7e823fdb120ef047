# A whole cluster in three pods. Push the Dockerfile's image to your registry, name it below, and:
#   kubectl apply -f config/deploy/kubernetes.yaml
#
# Clients in the cluster use keelmq.NAMESPACE:9876 as their name server, or port 8081 for gRPC.
# Every port is open to every pod, until you follow docs/security.md.
#
# Checked against Kubernetes' schemas, and by starting nodes with its settings and probes.
# NOT RUN on Kubernetes.

# Gives each pod its name. Peers must find each other before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: keelmq-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: keelmq
  ports:
    - name: raft
      port: 40911
---
apiVersion: v1
kind: Service
metadata:
  name: keelmq
spec:
  selector:
    app.kubernetes.io/name: keelmq
  ports:
    - name: namesrv
      port: 9876
    - name: grpc
      port: 8081
    - name: http
      port: 10914
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keelmq
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: keelmq
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keelmq
spec:
  serviceName: keelmq-peers
  # Scaling does not change the group; see "Members" in docs/operations.md.
  replicas: 3
  # No pod is ready until two run.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: keelmq
  template:
    metadata:
      labels:
        app.kubernetes.io/name: keelmq
    spec:
      # Longer than shutdownGraceMillis and the 20 s for closing the store.
      terminationGracePeriodSeconds: 70
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10911
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: keelmq
      containers:
        - name: keelmq
          image: keelmq:0.1.0
          env:
            - name: POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # Change cluster.local if your cluster's domain differs. The kubelet puts a pod's full
            # name in its /etc/hosts, so the pod resolves itself before DNS knows it.
            - name: DOMAIN
              value: keelmq-peers.$(NAMESPACE).svc.cluster.local
            - name: KEELMQ_BROKER_NAME
              value: broker-a
            - name: KEELMQ_BROKER_IP1
              value: $(POD).$(DOMAIN)
            - name: KEELMQ_ENABLE_DLEGER_COMMIT_LOG
              value: "true"
            - name: KEELMQ_DLEGER_SELF_ID
              value: $(POD)
            - name: KEELMQ_DLEGER_PEERS
              value: >-
                keelmq-0-keelmq-0.$(DOMAIN):40911;
                keelmq-1-keelmq-1.$(DOMAIN):40911;
                keelmq-2-keelmq-2.$(DOMAIN):40911
            - name: KEELMQ_EMBEDDED_NAMESRV_PORT
              value: "9876"
            - name: KEELMQ_HTTP_PORT
              value: "10914"
            - name: KEELMQ_GRPC_PORT
              value: "8081"
            - name: KEELMQ_LOG_FORMAT
              value: json
          ports:
            - name: namesrv
              containerPort: 9876
            - name: vip
              containerPort: 10909
            - name: client
              containerPort: 10911
            - name: grpc
              containerPort: 8081
            - name: http
              containerPort: 10914
            - name: raft
              containerPort: 40911
          livenessProbe:
            httpGet:
              path: /livez
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/keelmq
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
