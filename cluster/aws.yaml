# Ray's cluster launcher on AWS: a head without a GPU, and up to two spot machines with four each.
# Gradients then stay within a machine. The head's profile needs iam:PassRole for the workers' role.
# Fill in the YOUR_ values; docs/clusters.md has the commands. The security group must admit its own members,
# and SSH from your address. Without one, Ray would open SSH to every address.
cluster_name: lmgnn
max_workers: 2
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/lmgnn
  container_name: lmgnn
  run_options: ["--ulimit nofile=65536:65536", "--ulimit memlock=-1"]

# For an image in ECR. Delete this for a public one.
initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin YOUR_REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no worker
    node_config:
      InstanceType: r6i.4xlarge
      SecurityGroupIds: [YOUR_SECURITY_GROUP]
      ImageId: YOUR_IMAGE_WITH_DOCKER_AND_NVIDIA_DRIVERS
      IamInstanceProfile: {Name: YOUR_PROFILE_FOR_EC2_ECR_AND_THE_BUCKET}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3}}]
  gpu:
    resources: {CPU: 48, GPU: 4}
    min_workers: 0
    max_workers: 2
    node_config:
      InstanceType: g6e.12xlarge  # four L40S
      SecurityGroupIds: [YOUR_SECURITY_GROUP]
      ImageId: YOUR_IMAGE_WITH_DOCKER_AND_NVIDIA_DRIVERS
      IamInstanceProfile: {Name: YOUR_PROFILE_FOR_ECR}
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}]

# `ray get-auth-token --generate` makes this file. Every node gets a copy.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

# The image has all that is needed. Left out, these would install Ray's nightly build.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The dashboard listens on the head's loopback. `ray dashboard` reaches it through SSH.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
