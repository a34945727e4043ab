# An autoscaling cluster on AWS: a CPU head, and up to four spot GPU workers.
# docs/clusters.md makes the security group and the role that this file names.
cluster_name: fewsweep
max_workers: 4
idle_timeout_minutes: 5
auth_mode: token  # `ray up` makes a token, and gives it to every node

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # so that no trial takes the driver's cores
    node_config:
      <<: &machine
        # Ubuntu with NVIDIA's driver. Ray's default image is too old for this PyTorch.
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
        # Without a group, Ray makes one that opens SSH to everyone.
        SecurityGroupIds: [YOUR_SECURITY_GROUP]
        IamInstanceProfile: {Name: fewsweep}
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3}
      InstanceType: m6i.xlarge
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}

# Run `ray up` in the checkout. The head passes these on to each worker. Ray reads every file of a
# mount to hash it, excluded or not, so the checkout's .venv and data must be outside them all.
file_mounts:
  ~/fewsweep/pyproject.toml: pyproject.toml
  ~/fewsweep/constraints.txt: constraints.txt
  ~/fewsweep/README.md: README.md
  ~/fewsweep/src: src
  ~/fewsweep/models: models
  ~/fewsweep/pipeline: pipeline
  ~/fewsweep/search_spaces: search_spaces
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - /usr/bin/python3 -m pip install --user uv
  - test -d ~/venv || /usr/bin/python3 -m uv venv --python 3.11 ~/venv
  - >-
    /usr/bin/python3 -m uv pip install --python ~/venv --reinstall-package fewsweep
    --constraint ~/fewsweep/constraints.txt "$HOME/fewsweep[cluster,pretrained]"
  - >-
    grep -q RAY_AUTH_MODE ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token
    RAY_ADDRESS=auto RAY_USAGE_STATS_ENABLED=0' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ~/venv/bin/ray stop
  - >-
    ulimit -n 65536; ~/venv/bin/ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/venv/bin/ray stop
  - ulimit -n 65536; ~/venv/bin/ray start --address=$RAY_HEAD_IP:6379
