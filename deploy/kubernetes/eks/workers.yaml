apiVersion: batch/v1
kind: Job
metadata:
  name: halay
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      nodeSelector:
        node.kubernetes.io/instance-type: p5.48xlarge
      # A patch replaces the whole list.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          args:
            - halay-worker
            - pretrain
            - --train_dir=records/train
            - --val_dir=records/val
            - --per_gpu_batch_size=64
            - --gradient_accumulation_steps=4
            - --output_dir=albert
            - --resume
          env:
            - {name: RANKS, value: "16"}
            - {name: NODES, value: "2"}
          resources:
            requests: {cpu: "96", memory: 512Gi}
            limits:
              nvidia.com/gpu: "8"
              vpc.amazonaws.com/efa: "32"
              hugepages-2Mi: 5120Mi
