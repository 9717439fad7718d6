# Three brokers with TLS and logins. Set the image and OUTSIDE_HOST, and make the
# secrets raftwood-tls and raftwood-admin first. See docs/operating/install.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: raftwood
spec:
  serviceName: raftwood
  replicas: 3 # those of --peers
  podManagementPolicy: Parallel # no broker is ready without the others
  selector:
    matchLabels: {app.kubernetes.io/name: raftwood}
  template:
    metadata:
      labels: {app.kubernetes.io/name: raftwood}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: raftwood}
      containers:
        - name: broker
          image: raftwood
          imagePullPolicy: IfNotPresent
          env:
            - name: OUTSIDE_HOST
              value: raftwood.example.com
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: DOMAIN
              value: raftwood.$(NAMESPACE).svc
          args:
            - serve
            - --id=$(INDEX)
            - --data=/var/lib/raftwood/data
            - --listen=:9092
            - --advertise=raftwood-$(INDEX).$(DOMAIN):9092
            - --listener=outside=:9094,advertise=$(OUTSIDE_HOST):3009$(INDEX)
            - --raft=:7000
            - --peers=0=raftwood-0.$(DOMAIN):7000,1=raftwood-1.$(DOMAIN):7000,2=raftwood-2.$(DOMAIN):7000
            - --http=:8080
            - --tls-cert=/run/secrets/tls/broker-$(INDEX).crt
            - --tls-key=/run/secrets/tls/broker-$(INDEX).key
            - --tls-ca=/run/secrets/tls/ca.crt
            - --admin-password-file=/run/secrets/admin/password
          ports:
            - {name: clients, containerPort: 9092}
            - {name: outside, containerPort: 9094}
            - {name: raft, containerPort: 7000}
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {scheme: HTTPS, port: http, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, port: http, path: "/readyz?caught-up"}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/raftwood}
            - {name: tls, mountPath: /run/secrets/tls, readOnly: true}
            - {name: admin, mountPath: /run/secrets/admin, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: raftwood-tls, defaultMode: 288} # 0440
        - name: admin
          secret: {secretName: raftwood-admin, defaultMode: 288}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: raftwood
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: raftwood}
---
# The pods' names, and the address for clients in the cluster.
apiVersion: v1
kind: Service
metadata:
  name: raftwood
spec:
  clusterIP: None
  publishNotReadyAddresses: true # brokers must find each other to become ready
  selector: {app.kubernetes.io/name: raftwood}
  ports:
    - {name: clients, port: 9092, targetPort: clients}
    - {name: raft, port: 7000, targetPort: raft}
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: raftwood-0-outside
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: raftwood-0}
  ports:
    - {port: 9094, targetPort: outside, nodePort: 30090}
---
apiVersion: v1
kind: Service
metadata:
  name: raftwood-1-outside
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: raftwood-1}
  ports:
    - {port: 9094, targetPort: outside, nodePort: 30091}
---
apiVersion: v1
kind: Service
metadata:
  name: raftwood-2-outside
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: raftwood-2}
  ports:
    - {port: 9094, targetPort: outside, nodePort: 30092}
