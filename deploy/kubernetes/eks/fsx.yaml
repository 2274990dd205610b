# Patch in your file system's id, DNS name and mount name.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: halay-fsx
spec:
  capacity: {storage: 1200Gi}
  accessModes: [ReadWriteMany]
  persistentVolumeReclaimPolicy: Retain
  storageClassName: ""
  mountOptions: [flock]
  csi:
    driver: fsx.csi.aws.com
    volumeHandle: FILE_SYSTEM_ID
    volumeAttributes:
      dnsname: DNS_NAME
      mountname: MOUNT_NAME
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: halay-data
spec:
  accessModes: [ReadWriteMany]
  storageClassName: ""
  volumeName: halay-fsx
  resources:
    requests: {storage: 1200Gi}
