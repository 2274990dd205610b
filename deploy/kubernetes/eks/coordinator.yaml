apiVersion: apps/v1
kind: Deployment
metadata:
  name: halay-coordinator
spec:
  template:
    spec:
      containers:
        - name: coordinator
          env:
            - {name: RANKS, value: "16"}
