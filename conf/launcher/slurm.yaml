# Submit the work to SLURM and return at once. Null leaves a key to the cluster's default.
_target_: survcli.config.launcher.Slurm
partition: null # for the jobs that train
cpu_partition: null # for the jobs that need no GPU; null is the same partition
account: null # the one to charge
gpus: 0 # on each node
gpu_type: null # such as a100
cpus: 4 # for each task
memory: 8G # on each node; a bare number is megabytes; mem-per-cpu among the options replaces it
time: 240 # minutes, HH:MM:SS or D-HH:MM:SS; at the limit a job requeues itself
requeues: 20 # the most times that it does so
parallel: 64 # the most jobs of an array that run at once
shards: 32 # the most jobs that cut slides
options: [] # further options of sbatch, as in [qos=long,exclusive]
cpu_options: [] # options for the jobs that need no GPU, as in [qos=normal]
setup: [] # shell lines to run first, as in ["module load cuda"]
