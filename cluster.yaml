# An on-demand head and autoscaling spot GPU workers on AWS, for Ray's launcher: `ray up cluster.yaml`.
# docs/clusters.md walks through it. It is validated offline, and has not been launched on a real cloud.
# Replace sg-REPLACE with the security group that cluster.stack.yaml makes.
cluster_name: harness
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false  # idle nodes are terminated, since a stopped one still pays for its disk

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # no trial competes with the launch, or takes the head down with it
    max_workers: 0
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: harness-head}
      # Ray's default image is Ubuntu 18.04, and its default security group opens SSH to the world.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      SecurityGroupIds: &groups [sg-REPLACE]
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    # `resources: auto` in a study goes by these, so they hold for a cluster that has no worker yet.
    resources: {CPU: 8, GPU: 1}
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: harness-worker}  # Ray gives workers none, and they write the results
      ImageId: *image
      SecurityGroupIds: *groups
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

# Nodes get the dependencies only. The code comes with each job, so every node runs the same.
file_mounts:
  ~/harness/pyproject.toml: pyproject.toml
  ~/harness/.python-version: .python-version

setup_commands:
  - curl --fail --location --silent https://astral.sh/uv/0.14.0/install.sh | sh
  - ~/.local/bin/uv venv --allow-existing --python "$(cat ~/harness/.python-version)" ~/venv
  # The date pins every other package too, so a worker that starts next week equals today's.
  - >-
    ~/.local/bin/uv pip install --python ~/venv --exclude-newer 2027-01-05
    --requirements ~/harness/pyproject.toml --extra cloud --extra search ray==2.61.0 torch==2.16.0
  - grep --quiet venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The image puts its own cuDNN on LD_LIBRARY_PATH, and torch fails with any but the one that it ships.
head_start_ray_commands:
  - ray stop
  - >-
    unset LD_LIBRARY_PATH; ulimit -n 65536; ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - unset LD_LIBRARY_PATH; ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
