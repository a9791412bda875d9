# An example for `ray up tune/cluster.yaml`, on machines that you reach by SSH and that share /shared.
# Then, on the head: cd /shared/conslt && .venv/bin/conslt search --address auto
cluster_name: conslt
provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS_1, WORKER_ADDRESS_2]
auth:
  ssh_user: YOUR_USER
head_start_ray_commands:
  - /shared/conslt/.venv/bin/ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - /shared/conslt/.venv/bin/ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
