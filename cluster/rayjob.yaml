# One run on Kubernetes, on one machine with four GPUs. Needs KubeRay 1.6 or later.
# Fill in YOUR_REGISTRY and YOUR_BUCKET; docs/clusters.md has the commands.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lmgnn
spec:
  entrypoint: >-
    python /opt/lmgnn/jobs/train.py ogbn-products-gamlp workers=4
    output=s3://YOUR_BUCKET/runs/products data.root=s3://YOUR_BUCKET/ogb cache=s3://YOUR_BUCKET/cache
  backoffLimit: 3  # each retry gets a new cluster, and resumes from the bucket
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay makes the secret and gives it to every pod
    headGroupSpec:
      serviceType: ClusterIP  # the dashboard has no address outside the Kubernetes cluster
      enableIngress: false
      rayStartParams: {num-cpus: "0", num-gpus: "0"}  # the head runs the driver, and no worker
      template:
        spec:
          containers:
            - name: head
              image: YOUR_REGISTRY/lmgnn
              env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
              envFrom: [{secretRef: {name: lmgnn-bucket}}]  # only the driver reaches storage, and the hub with HF_TOKEN
              resources:
                requests: {cpu: "4", memory: 64Gi}
                limits: {cpu: "4", memory: 64Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: worker
                image: YOUR_REGISTRY/lmgnn
                resources:
                  requests: {cpu: "16", memory: 192Gi, nvidia.com/gpu: "4"}
                  limits: {cpu: "16", memory: 192Gi, nvidia.com/gpu: "4"}
