# Made by: halay k8s --nodes 2 --image halay --secret halay --claim halay-data -- halay-worker classify --model_name google-bert/bert-base-cased --train_file train.tsv --eval_file dev.tsv --output_dir out --resume
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "halay"
  labels: {app.kubernetes.io/name: halay, app.kubernetes.io/instance: "halay"}
spec:
  # Tensor traffic is not authenticated, so only the job's own pods get in.
  podSelector:
    matchLabels: {app.kubernetes.io/name: halay, app.kubernetes.io/instance: "halay"}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: halay, app.kubernetes.io/instance: "halay"}
---
apiVersion: v1
kind: Service
metadata:
  name: halay-coordinator
  labels: {app.kubernetes.io/name: halay, app.kubernetes.io/instance: "halay"}
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/instance: "halay"
    app.kubernetes.io/name: halay
    app.kubernetes.io/component: coordinator
  ports:
    - {name: grpc, port: 29600}
---
apiVersion: v1
kind: Service
metadata:
  name: "halay"
  labels: {app.kubernetes.io/name: halay, app.kubernetes.io/instance: "halay"}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/instance: "halay"
    app.kubernetes.io/name: halay
    app.kubernetes.io/component: worker
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: halay-coordinator
  labels: {app.kubernetes.io/name: halay, app.kubernetes.io/instance: "halay"}
spec:
  replicas: 1
  # Two at once would each get some of the ranks.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/instance: "halay"
      app.kubernetes.io/name: halay
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: "halay"
        app.kubernetes.io/name: halay
        app.kubernetes.io/component: coordinator
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      # It should leave a lost node well before the ranks give it up.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      containers:
        - name: coordinator
          image: "halay"
          command:
            - halay-coordinator
            - --size=$(RANKS)
            - --listen=0.0.0.0:29600
            - --metrics=0.0.0.0:29601
            - --restart_timeout=900
            - --heartbeat_timeout=30
            - --stall_warning=30
            - --stall_timeout=0
            - --failure_report=/tmp/last_operations.txt
          env:
            - {name: RANKS, value: "2"}
            # For halay status.
            - {name: HALAY_COORDINATOR, value: "127.0.0.1:29600"}
            - name: HALAY_TOKEN
              valueFrom:
                secretKeyRef: {name: "halay", key: token}
          ports:
            - {name: grpc, containerPort: 29600}
            - {name: metrics, containerPort: 29601}
          readinessProbe:
            grpc: {port: 29600}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 29600}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: "halay"
  labels: {app.kubernetes.io/name: halay, app.kubernetes.io/instance: "halay"}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # All pods fail together. Counted in one, they would make the delay before
  # the next attempt double for each.
  backoffLimitPerIndex: 10
  maxFailedIndexes: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      # Bad input, or a program that cannot start: it would fail again.
      - action: FailJob
        onExitCodes: {operator: In, values: [2, 126, 127]}
      # The ranks have saved their work, since one of them got SIGTERM.
      - action: Ignore
        onExitCodes: {operator: In, values: [143]}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: "halay"
        app.kubernetes.io/name: halay
        app.kubernetes.io/component: worker
    spec:
      restartPolicy: Never
      subdomain: "halay"
      # For the last checkpoint.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      # The other pods' GPUs are idle for as long as this one is missed.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
      containers:
        - name: worker
          image: "halay"
          command:
            - halay
            - run
            - -np=$(RANKS)
            - --nnodes=$(NODES)
            - --node_rank=$(JOB_COMPLETION_INDEX)
            - --coordinator=halay-coordinator:29600
            - --external_coordinator
            - --heartbeat_timeout=30
            - --master_addr=halay-0.halay
            - --
          args:
            - "halay-worker"
            - "classify"
            - "--model_name"
            - "google-bert/bert-base-cased"
            - "--train_file"
            - "train.tsv"
            - "--eval_file"
            - "dev.tsv"
            - "--output_dir"
            - "out"
            - "--resume"
          workingDir: "/fsx"
          env:
            - {name: RANKS, value: "2"}
            - {name: NODES, value: "2"}
            - name: HALAY_TOKEN
              valueFrom:
                secretKeyRef: {name: "halay", key: token}
            - {name: "HALAY_START_TIMEOUT", value: "1800"}
            - {name: "HF_HOME", value: "/fsx/.cache/huggingface"}
            - {name: "HOME", value: "/tmp"}
            - {name: "USER", value: "halay"}
          resources:
            requests: {cpu: "1"}
            limits: {}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
            - {name: shared, mountPath: "/fsx"}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {}}
        - {name: shared, persistentVolumeClaim: {claimName: "halay-data"}}
